# The tests' trainers, without torch, which they mount. The context is the folder `images`.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS trainer
RUN python -m compileall -q -x '/site-packages/|/tests?/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

FROM trainer AS assembled
# torch links to the C++ library, which Python does not.
RUN --mount=type=bind,target=/src python /src/sidecar/assemble.py /image \
    && cp -a --parents /usr/lib/*/libstdc++.so* /usr/lib/*/libgcc_s.so* /usr/lib/*/libdl.so* /usr/lib/*/librt.so* \
        /usr/lib/*/libpthread.so* /usr/lib/*/libutil.so* /image \
    && mkdir /image/opt && echo 'WORD = "from the image"' > /image/opt/only_in_the_image.py

# No shell, no users, and a path of its own that the probe must keep.
FROM scratch AS distroless
COPY --from=assembled /image /
ENV PATH=/usr/local/bin PYTHONPATH=/opt
