#!/bin/sh
# Remove from the installed packages what no server loads. rehearse.py then shows that they still work.
set -eu
cd "$(python -c 'import site; print(site.getsitepackages()[0])')"

# Tests, and what other programs compile against.
find . -type d -name tests -prune -exec rm -r {} +
find . -type f \( -name '*.pyx' -o -name '*.px[di]' -o -name '*.pyi' -o -name '*.[ch]' -o -name '*.a' \) -delete
rm -r pyarrow/include pyarrow/src

# Arrow's own network services. The registry reaches S3 through obstore.
rm -f pyarrow/*flight*.so* pyarrow/*s3*.so* pyarrow/*gcs*.so* pyarrow/*azure*.so*

# Arrow's file formats, which are Polars' job here, and two spare copies of a library.
rm pyarrow/_dataset*.so pyarrow/_parquet*.so pyarrow/_orc*.so pyarrow/_substrait*.so
rm pyarrow/libarrow_python.so pyarrow/libarrow_python.so.*.0.0

# Charts are SVG, so they need neither Pillow's codecs and text nor the fonts for PDF. Nothing highlights source code.
rm -f PIL/_avif*.so PIL/_imagingft*.so pillow.libs/libavif* pillow.libs/libharfbuzz* pillow.libs/libfreetype*
rm -r matplotlib/mpl-data/fonts/afm matplotlib/mpl-data/fonts/pdfcorefonts matplotlib/mpl-data/sample_data
find pygments/lexers -name '*.py' ! -name __init__.py ! -name _mapping.py -delete

# Symbols for debuggers. The libraries in *.libs were patched when they were packed, which strip can undo.
find . -type f -name '*.so*' -not -path './*.libs/*' -size +256k -exec strip --strip-unneeded {} +
