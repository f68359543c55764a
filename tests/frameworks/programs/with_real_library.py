"""Takes the path of one of NVIDIA's own libraries, and a function to call with an output."""

import ctypes
import sys

from script import say

function = getattr(ctypes.CDLL(sys.argv[1]), sys.argv[2])
say(status=function(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(1024)))
