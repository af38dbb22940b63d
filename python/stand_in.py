"""Brings in the package of this module's name, where Python has not read mxide.pth.

A package wins over a module in one folder, so an installed MXNet is neither overwritten nor hidden.
"""

import mxide.importing

mxide.importing.import_in_place_of(__name__)
