"""The window. Everything Qt is here, and nothing else is."""

import sys

# Mesa loads its LLVM into the global symbol namespace when the first OpenGL context is created. Triton embeds another
# LLVM version whose symbols then bind to Mesa's, so importing it crashes the process, and torch imports it whenever an
# optimizer is constructed. egp3d uses no Triton kernels. None makes the import raise ImportError, which torch handles.
sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
