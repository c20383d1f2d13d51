#!/usr/bin/env bash
# Installs the JavaScript clients of OpenAI's and Cohere's APIs outside the checkout, and prints their folder.
set -euo pipefail

home=${XDG_CACHE_HOME:-$HOME/.cache}/nereid-dev/sdks
packages=(
  openai@6.49.0 cohere-ai@8.1.0
  zod@4.1.12 ai@6.0.347 @ai-sdk/openai@3.0.141 @ai-sdk/cohere@3.0.63
  @langchain/core@1.5.1 @langchain/openai@1.5.8 @langchain/cohere@1.1.0
)

if [ "$(cat "$home/installed" 2>/dev/null)" != "${packages[*]}" ]; then
  rm -rf "$home"
  mkdir -p "$home"
  npm install --prefix "$home" --prefer-offline --ignore-scripts --no-audit --no-fund "${packages[@]}" >&2
  echo "${packages[*]}" >"$home/installed"
fi
echo "$home"
