"""Does at a frozen program's start what mxide.pth does at Python's."""

import mxide

mxide.activate()
