# From the root of a clone: docker build -f deploy/Dockerfile -t penchant .
FROM python:3.14-slim

# Compiled code is for one kind of processor. Naming a common one keeps it valid on whichever machine runs the image.
# On ARM, build with --build-arg CPU=generic.
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR=/opt/compiled

COPY pyproject.toml constraints.txt README.md LICENSE /opt/penchant/
COPY src /opt/penchant/src
RUN pip install --no-cache-dir -c /opt/penchant/constraints.txt "/opt/penchant[serve,postgres]" && penchant compile

RUN useradd --system --uid 10001 penchant && install -d -o penchant -m 700 /data
USER penchant
WORKDIR /data
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/ping', timeout=3)"]
ENTRYPOINT ["penchant"]
CMD ["serve", "model.penchant", "--host", "0.0.0.0", "--events", "events.db", "--update-every", "10m"]
