#!/usr/bin/env bash
# Installs a group of npm packages that tests use outside the checkout, and prints their folder.
set -euo pipefail

case ${1:-} in
  # The JavaScript clients of OpenAI's and Cohere's APIs.
  sdks) packages=(
    openai@6.49.0 cohere-ai@8.1.0
    zod@4.1.12 ai@6.0.347 @ai-sdk/openai@3.0.141 @ai-sdk/cohere@3.0.63
    @langchain/core@1.5.1 @langchain/openai@1.5.8 @langchain/cohere@1.1.0
  ) ;;
  web-frameworks) packages=(
    next@16.5.3 react@19.3.1 react-dom@19.3.1
    express@5.3.0 fastify@5.12.10 hono@5.0.7 @hono/node-server@2.2.0
  ) ;;
  *) echo "usage: $0 sdks|web-frameworks" >&2 && exit 2 ;;
esac
home=${XDG_CACHE_HOME:-$HOME/.cache}/nereid-dev/$1

if [ "$(cat "$home/installed" 2>/dev/null)" != "${packages[*]}" ]; then
  rm -rf "$home"
  mkdir -p "$home"
  npm install --prefix "$home" --prefer-offline --ignore-scripts --no-audit --no-fund "${packages[@]}" >&2
  echo "${packages[*]}" >"$home/installed"
fi
echo "$home"
