# The command line, `sqlrec serve`, and the pods of `sqlrec submit --on kubernetes`.
FROM debian:bookworm-slim AS base
# ALS's compiled code needs the system's OpenMP.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgomp1 netbase python3 tzdata \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/sqlrec/bin:$PATH

# Some libraries come as source. The compiler stays behind in this stage.
FROM base AS libraries
RUN apt-get update && apt-get install -y --no-install-recommends g++ python3-dev python3-venv
COPY pyproject.toml requirements.lock /src/
# An empty sqlrec brings them in, so that a change of our code does not install them again.
# As constraints, the lock pins every version and leaves the development tools out.
RUN mkdir -p /src/sqlrec /src/runtime/sqlrec_runtime /src/templates && touch /src/README.md \
    && python3 -m venv /opt/sqlrec \
    && python -m pip install --no-cache-dir --constraint /src/requirements.lock \
        "/src[clickhouse,hive,kubernetes,maxcompute,mysql,plots,postgres,ram,s3]" \
    && python -m pip uninstall --yes sqlrec

FROM base
COPY --from=libraries /opt/sqlrec /opt/sqlrec
# If it does not compile, crcmod silently falls back to Python, and OSS is 50 times as slow.
RUN python -c "import crcmod._crcfunext"
COPY pyproject.toml README.md /src/
COPY sqlrec /src/sqlrec
COPY runtime /src/runtime
COPY templates /src/templates
RUN python -m pip install --no-cache-dir --no-deps /src

RUN useradd --uid 10001 --user-group --create-home sqlrec
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /home/sqlrec
EXPOSE 8501
ENTRYPOINT ["sqlrec"]
