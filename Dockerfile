FROM python:3.11-slim

# PyTorch's own index has the small CPU build. Left empty, torch comes from PyPI, with CUDA.
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /src

COPY constraints.txt ./
RUN pip install --constraint constraints.txt --no-deps ${TORCH_INDEX_URL:+--index-url $TORCH_INDEX_URL} torch

COPY pyproject.toml README.md LICENSE ./
COPY core core
COPY backend backend
COPY worker worker
COPY cli cli
COPY frontend frontend
RUN pip install --constraint constraints.txt ".[postgres,s3]"

RUN useradd --uid 1000 --create-home marginscope && install -d -o marginscope /data
USER marginscope
WORKDIR /data
ENV MARGINSCOPE_HOME=/data
EXPOSE 8000
CMD ["marginscope", "serve", "--host", "0.0.0.0"]
