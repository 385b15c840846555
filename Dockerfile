ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS base
# LightGBM and XGBoost use the system's OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
ENV NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/opt/breakeven/kernels \
    PATH=/opt/breakeven/bin:$PATH

FROM base AS build
ARG EXTRAS=postgres,xgboost,lightgbm,otel
WORKDIR /src
COPY pyproject.toml requirements.lock README.md ./
COPY service service
RUN python3 -m venv /opt/breakeven && pip install --no-cache-dir --constraint requirements.lock ".[${EXTRAS}]"
# Compile for a family of processors, not for the one that builds the image, so that the kernels are used as they are
# wherever it runs. Polars needs x86-64-v3 in any case. ENV cannot depend on the architecture, hence the .pth file.
RUN cpu=$([ "$(uname -m)" = x86_64 ] && echo x86-64-v3 || echo generic) \
    && echo "import os; os.environ.setdefault('NUMBA_CPU_NAME', '$cpu')" \
        > "$(python -c 'import site; print(site.getsitepackages()[0])')/processor.pth"
COPY deploy/compile_kernels.py ./
RUN python compile_kernels.py /src/models && chmod -R a+rX /opt/breakeven/kernels

# The same breakeven and kernels, among only the packages that serving needs.
FROM build AS trimmed
RUN apt-get update && apt-get install -y --no-install-recommends binutils
COPY deploy/serving serving
RUN pip freeze --exclude breakeven | xargs pip uninstall --quiet --yes \
    && pip install --no-cache-dir --no-compile --constraint requirements.lock --requirement serving/requirements.txt \
    && pip uninstall --quiet --yes pip setuptools \
    && sh serving/trim.sh
# This fails the build if something is missing, and leaves bytecode for just the modules that a server loads.
RUN python serving/rehearse.py models && chmod -R a+rX /opt/breakeven

FROM base AS runtime
RUN useradd --uid 10001 --user-group --no-create-home breakeven && install -d -o breakeven -g breakeven /models
ENV BREAKEVEN_REGISTRY=/models \
    BREAKEVEN_HOST=0.0.0.0 \
    BREAKEVEN_PORT=8000 \
    MPLCONFIGDIR=/tmp/matplotlib
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['BREAKEVEN_PORT'])); c.request('GET', '/health/ready'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["breakeven"]
CMD ["serve"]

FROM runtime AS serve
COPY --from=trimmed /opt/breakeven /opt/breakeven

# Last, so that it is the default.
FROM runtime AS full
COPY --from=build /opt/breakeven /opt/breakeven
