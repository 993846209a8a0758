# From the repository's root: docker build -f deploy/Dockerfile -t vllm-voxtalker .
FROM vllm/vllm-openai:v0.36.0

# Triton builds each kernel's launcher at the first start, which takes a C compiler and Python.h.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && headers="$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
    && { test -f "$headers/Python.h" \
      || apt-get install -y --no-install-recommends "$(basename "$headers")-dev"; } \
    && gcc -fsyntax-only -xc "$headers/Python.h" \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /opt/voxtalker/
COPY vllm_voxtalker /opt/voxtalker/vllm_voxtalker
RUN uv pip install --system --no-cache --compile-bytecode /opt/voxtalker \
    && install -d -o 2000 -g 2000 /data /weights /cache

# Stored voices go to /data, the checkpoint to /weights, and compiled and tuned kernels to /cache.
# PyTorch asks for the user's name, which has no entry in /etc/passwd.
ENV XDG_DATA_HOME=/data \
    HF_HOME=/weights \
    HOME=/cache \
    XDG_CACHE_HOME=/cache \
    TRITON_CACHE_DIR=/cache/triton \
    USER=voxtalker
USER 2000:2000
WORKDIR /cache
VOLUME ["/data", "/weights", "/cache"]
EXPOSE 8000

HEALTHCHECK --interval=10s --timeout=5s --start-period=30m \
    CMD ["python3", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/health')"]

# No shell stands between the container's SIGTERM and vLLM.
ENTRYPOINT ["voxtalker", "serve"]
CMD ["openbmb/VoxCPM2", "--disable-uvicorn-access-log"]
