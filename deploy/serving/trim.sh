#!/bin/sh
# Remove from the installed packages what no server loads. rehearse.py then shows that they still work.
set -eu
cd "$(python -c 'import site; print(site.getsitepackages()[0])')"

# Tests, and what other programs compile against.
find . -type d -name tests -prune -exec rm -r {} +
find . -type f \( -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi' -o -name '*.[ch]' -o -name '*.a' \) -delete
rm -r pyarrow/include pyarrow/src

# Arrow's own network services. The registry reaches S3 through obstore.
rm -f pyarrow/*flight*.so* pyarrow/*s3*.so* pyarrow/*gcs*.so* pyarrow/*azure*.so*

# Symbols for debuggers. The libraries in *.libs were patched when they were packed, which strip can undo.
find . -type f -name '*.so*' -not -path './*.libs/*' -size +256k -exec strip --strip-unneeded {} +
