FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY crds crds
COPY manifests manifests
COPY operator operator
RUN python -m venv --without-pip /opt/berth \
    && pip --python /opt/berth/bin/python install --no-cache-dir --constraint constraints.txt .

FROM python:3.13-slim
COPY --from=build /opt/berth /opt/berth
ENV PATH=/opt/berth/bin:$PATH
USER 65532:65532
ENTRYPOINT ["berth"]
CMD ["run"]
