"""Finding the user's code on the call stack, for names in drawings and locations in messages."""

import sys
from collections.abc import Container
from types import CodeType, FrameType


def find_user_frame(library_packages: Container[str], outermost_code: CodeType | None = None) -> FrameType:
    """Return the innermost frame outside `library_packages`. The search stops at a frame that runs `outermost_code`."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code is not outermost_code:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in library_packages:
            break
        frame = frame.f_back
    return frame
