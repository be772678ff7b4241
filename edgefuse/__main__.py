from edgefuse.cli.main import main

raise SystemExit(main())
