class Unsupported(Exception):
    pass


def NativeExecutable(program):
    raise Unsupported("not yet")
