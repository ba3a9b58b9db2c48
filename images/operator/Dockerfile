# The controller and the webhook. `make images` builds it.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS wheel
ARG SOURCE_DATE_EPOCH
RUN --mount=type=bind,target=/src,rw \
    pip install --no-cache-dir --require-hashes --only-binary :all: -r /src/images/build-requirements.txt \
    && pip wheel --no-cache-dir --no-index --no-deps --no-build-isolation --wheel-dir /wheels /src

FROM ${BASE_IMAGE}
# With this set, Python validates bytecode by the source's hash, so it stays valid when a release resets file times.
ARG SOURCE_DATE_EPOCH
# The base image drops the standard library's bytecode, and a read-only root could never cache it again.
RUN --mount=type=bind,target=/src --mount=type=bind,from=wheel,source=/wheels,target=/wheels \
    pip uninstall --yes setuptools wheel \
    && pip install --no-cache-dir --compile --require-hashes --only-binary :all: -r /src/images/operator/requirements.txt \
    && pip install --no-cache-dir --compile --no-index --no-deps /wheels/*.whl \
    && find "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" -name tests -prune -exec rm -r {} + \
    && python -m compileall -q -x '/site-packages/|/tests?/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

ENV PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["rankscope-operator"]
