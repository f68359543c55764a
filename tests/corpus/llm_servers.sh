# shellcheck shell=bash
# The CUDA builds of llama.cpp and Ollama, which tests/llm_servers uses too. Source it after setup.sh.

export CORPUS_CACHE=$CACHE/corpus

install_llm_servers() (
  mkdir -p "$CORPUS_CACHE"
  exec 9>"$CORPUS_CACHE/lock"
  flock 9
  # Each has a ggml of its own, and the two clash. The stand-ins replace NVIDIA's libraries.
  export CONDA_OVERRIDE_CUDA=13.0
  conda_env corpus/llama.cpp 'llama.cpp ==7700 cuda130*' --without 'cuda-*' libcublas
  conda_env corpus/ollama 'ollama ==0.17.0 cuda_130*'
)
