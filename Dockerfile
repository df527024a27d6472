FROM python:3.14-slim
ENV NEURODE_CACHE_DIR=/var/cache/neurode PYTHONUNBUFFERED=1

COPY pyproject.toml constraints.txt README.md /source/
COPY migrations /source/migrations
COPY service /source/service
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[mdf]'

RUN useradd --create-home neurode && install -d -o neurode /var/cache/neurode
USER neurode
WORKDIR /home/neurode
# Kernels are compiled for the CPU that builds the image. Another kind compiles them at first start.
RUN neurode compile

EXPOSE 8000
CMD ["neurode", "serve", "--host", "0.0.0.0"]
