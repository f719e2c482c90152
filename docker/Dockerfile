# Targets: coordinator, site, site-cuda. docker/build makes them under the names that the compose files use.
# Each base and each package is pinned by hash; docker/lock writes the packages'. No image holds Ray or a compiler.
FROM python:3.11.11-slim-bookworm@sha256:081075da77b2b55c23c088251026fb69a7b2bf92471e491ff5fd75c192fd38e5 AS base
# TORCH_DISABLE_NATIVE_JIT keeps torch to its compiled CUDA kernels. Triton's would need a C compiler at run time.
ENV PYTHONUNBUFFERED=1 \
    HOME=/tmp \
    USER=fedatlas \
    FEDATLAS_CACHE=/site/cache \
    FLWR_TELEMETRY_ENABLED=0 \
    FLWR_DISABLE_UPDATE_CHECK=1 \
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 \
    TORCH_DISABLE_NATIVE_JIT=1 \
    no_proxy=127.0.0.1,localhost,::1 \
    NO_PROXY=127.0.0.1,localhost,::1
# The socket's volume takes this folder's mode, and the containers may run as any user but root.
RUN useradd --uid 1000 --no-create-home fedatlas && install -d -m 1777 /run/fedatlas /app/runs
WORKDIR /app
COPY docker/requirements/*.txt /requirements/
# One package has no wheel. The base's own setuptools builds it, so nothing unpinned is fetched.
RUN pip install --no-cache-dir --require-hashes --no-deps --no-build-isolation -r /requirements/common.txt
# With --build-arg ENCODERS=1, a site can run the pretrained models that its schema names.
ARG ENCODERS=""
RUN [ -z "$ENCODERS" ] || pip install --no-cache-dir --require-hashes --no-deps -r /requirements/encoders.txt

# The only stage that copies source from the checkout. .dockerignore keeps out every other kind of file, but cannot
# tell a file with no suffix from a folder, so those are deleted here. No image has this stage's layers.
FROM base AS source
COPY .gitignore LICENSE README.md hatch_build.py pyproject.toml /source/
COPY client_app /source/client_app
COPY conf /source/conf
COPY fedatlas /source/fedatlas
COPY models /source/models
COPY server_app /source/server_app
COPY strategies /source/strategies
RUN find /source -mindepth 2 -type f ! -name '*.*' -delete && chmod -R a+rX /source

# The full image has a C compiler for the Lorentz kernels.
FROM python:3.11.11-bookworm@sha256:4ca910a51a1a474e5d95aa52455331b2a94272eeae3c498be1ad7a2ff9b00bf3 AS wheel
WORKDIR /app
COPY docker/requirements/build.txt /requirements/
COPY --from=source /source /app
RUN pip install --no-cache-dir --require-hashes --no-deps -r /requirements/build.txt \
    && pip wheel --no-cache-dir --no-deps --no-build-isolation --wheel-dir /wheels .

FROM base AS cpu
RUN pip install --no-cache-dir --require-hashes --no-deps -r /requirements/torch-cpu.txt
COPY --from=wheel /wheels /wheels
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --no-index --no-deps /wheels/*.whl

FROM cpu AS coordinator
COPY --from=source /source /app
USER 1000:1000
HEALTHCHECK --interval=15s --start-period=90s CMD ["fedatlas", "ping", "127.0.0.1:8000"]
CMD ["flower-superlink", "--help"]

FROM cpu AS site
WORKDIR /tmp
USER 1000:1000
HEALTHCHECK --interval=15s --start-period=90s CMD ["fedatlas", "ping", "/run/fedatlas/site.sock"]
CMD ["fedatlas", "site", "serve", "/site", "--socket", "/run/fedatlas/site.sock"]

# PyPI's torch brings its own CUDA libraries. The host needs the driver and NVIDIA's container toolkit.
FROM base AS site-cuda
RUN pip install --no-cache-dir --require-hashes --no-deps -r /requirements/torch-cuda.txt
COPY --from=wheel /wheels /wheels
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --no-index --no-deps /wheels/*.whl
WORKDIR /tmp
USER 1000:1000
HEALTHCHECK --interval=15s --start-period=90s CMD ["fedatlas", "ping", "/run/fedatlas/site.sock"]
CMD ["fedatlas", "site", "serve", "/site", "--socket", "/run/fedatlas/site.sock"]
