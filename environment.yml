# What `make` installs into .deps/env. The runtimes that Plumb loads by default come from their
# makers' wheels: see requirements.txt.
channels:
  - conda-forge
dependencies:
  - cmake=4.4.4
  - cmocka=2.0.1
  - dlpack=1.3
  - hdrhistogram-c=0.11.9
  - libcurl=8.23.0
  - libdeflate=1.26
  - libevent=2.1.12
  - libfyaml=0.9.6
  - libjpeg-turbo=3.2.0
  - libnghttp2=1.68.1
  - libnvjpeg-dev=13.0.4.44
  - libpng=1.6.59
  - libsqlite=3.54.1
  - ninja=1.13.2
  - onednn ==3.13.4 omp*
  - onnxruntime-cpp ==1.24.2 *cpu
  - patchelf=0.19.2
  - pcre2=10.47
  - pip
  - python=3.11
  - zlib
