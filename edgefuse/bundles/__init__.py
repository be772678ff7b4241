"""Bundle files, and the slots that they are installed in. `flight` makes and installs them."""
