# Untested: this has never been built by a container engine. docs/server.md says what has been checked.
FROM python:3.13 AS build
COPY . /source
RUN python -m venv /opt/placemat \
    && /opt/placemat/bin/pip install --no-cache-dir --constraint /source/requirements.lock "/source[postgres]"

FROM python:3.13-slim
COPY --from=build /opt/placemat /opt/placemat
RUN useradd --create-home placemat && mkdir /data /init && chown placemat /data
USER placemat
ENV PATH=/opt/placemat/bin:$PATH PLACEMAT_HOST=0.0.0.0 PLACEMAT_INIT=/init
# The default data folder is ./placemat-data. Naming none leaves PLACEMAT_MEMORY and PLACEMAT_STORE free to be set.
WORKDIR /data
VOLUME /data
EXPOSE 8086 9010 9020
HEALTHCHECK --interval=2s --start-period=5m \
    CMD ["python", "-c", "import os, ssl, urllib.request as u; s = 's' * ('PLACEMAT_TLS_KEY' in os.environ); u.build_opener(u.ProxyHandler({}), u.HTTPSHandler(context=ssl._create_unverified_context())).open(f'http{s}://127.0.0.1:9020/healthz')"]
ENTRYPOINT ["placemat"]
# With TLS and tokens, replace this by plain `serve`. docs/security.md says how.
CMD ["serve", "--allow-anonymous"]
