"""What `explain` says of loops."""


def loops_of(compiled, *args):
    lines = compiled.explain(*args).splitlines()
    return [line for line in lines if line.startswith("  line ")]


def is_rolled(compiled, *args):
    loops = loops_of(compiled, *args)
    return any(": rolled" in line for line in loops) and not any("unrolled" in x for x in loops)
