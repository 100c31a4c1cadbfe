"""The base class for the Tensor methods that `functions/` attaches. methods.pyi declares them for type checkers."""


class Methods:
    __slots__ = ()
