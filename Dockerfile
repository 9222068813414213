# The command line, `sqlrec serve`, and the pods of `sqlrec submit --on kubernetes`.
FROM python:3.11-slim

COPY pyproject.toml requirements.lock README.md /src/
COPY sqlrec /src/sqlrec
COPY runtime /src/runtime
COPY templates /src/templates
# As constraints, the lock pins every version and leaves the development tools out.
RUN python -m pip install --no-cache-dir --constraint /src/requirements.lock "/src[kubernetes,mysql,plots,postgres,s3,xgboost]"

RUN useradd --uid 10001 --user-group --create-home sqlrec
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /home/sqlrec
EXPOSE 8501
ENTRYPOINT ["sqlrec"]
