def is_bundled(p):
    return False


def open_bundled():
    pass
