#!/bin/sh
# Links for Windows with Zig, which brings MinGW's start-up code and import libraries.
set -eu
for argument; do
  shift
  case $argument in
  -Wl,*.def)
    # Zig passes over a list of exports in this form, and would export everything.
    argument=${argument#-Wl,}
    # The import library gets this name, whatever Cargo calls the file.
    sed -i '1i LIBRARY libmxnet.dll' "$argument"
    ;;
  esac
  set -- "$@" "$argument"
done
exec cargo-zigbuild zig cc -- -target x86_64-windows-gnu "$@"
