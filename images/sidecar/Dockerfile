# The container added to training pods. `make images` builds it.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS wheel
ARG SOURCE_DATE_EPOCH
RUN --mount=type=bind,target=/src,rw \
    pip install --no-cache-dir --require-hashes --only-binary :all: -r /src/images/build-requirements.txt \
    && pip wheel --no-cache-dir --no-index --no-deps --no-build-isolation --wheel-dir /wheels /src

FROM ${BASE_IMAGE} AS installed
# With this set, Python validates bytecode by the source's hash, so it stays valid when a release resets file times.
ARG SOURCE_DATE_EPOCH
# The base image drops the standard library's bytecode, and a read-only root could never cache it again.
RUN --mount=type=bind,target=/src --mount=type=bind,from=wheel,source=/wheels,target=/wheels \
    pip uninstall --yes setuptools wheel \
    && pip install --no-cache-dir --compile --require-hashes --only-binary :all: -r /src/images/sidecar/requirements.txt \
    && pip install --no-cache-dir --compile --no-index --no-deps /wheels/*.whl \
    && python -m compileall -q -x '/site-packages/|/tests?/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && python /src/images/sidecar/assemble.py /image

FROM scratch
COPY --from=installed /image /
ENV PYTHONUNBUFFERED=1 PYTHONUTF8=1 PATH=/usr/local/bin:/usr/bin
USER 65532:65532
ENTRYPOINT ["rankscope-sidecar"]
