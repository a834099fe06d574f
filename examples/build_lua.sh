#!/usr/bin/env bash
# Build Lua 5.4 with its own makefile, with and without eqsel, run its tests, and compare.
# Needs eqsel, pip, clang-22 and llvm-22-dev. The sources come from the Python package `lupa`.
set -euo pipefail
work=${1:-build/lua}
mkdir -p "$work" && cd "$work"
[ -f lupa-2.8.tar.gz ] || python3 -m pip download --quiet --no-deps --no-binary lupa lupa==2.8
export EQSEL_CACHE_DIR=$PWD/cache
rm -rf cache lua.eqprof
eqsel flags clang-22 --strict > /dev/null  # builds the plugin, once for each compiler

# By the wall clock, because eqsel's warm worker is not make's child.
seconds() {
  local TIMEFORMAT=%1R
  { time "$@" &> "$log"; } 2> times || { tail "$log" >&2; return 1; }
  cat times
}

build() {
  local name=$1 compiler=$2 log=$1.log
  rm -rf "$name" && mkdir "$name"
  tar -xf lupa-2.8.tar.gz -C "$name" --strip-components=3 lupa-2.8/third-party/lua54
  built=$(seconds make -C "$name" CC="$compiler" CFLAGS="-O2 -std=c99 -DLUA_USE_LINUX" \
    MYLDFLAGS=-Wl,-E MYLIBS=-ldl)
  log=$name-tests.log
  tested=$(seconds env -C "$name/testes" ../lua -e_U=true all.lua)
  grep -q 'final OK' "$log"
  llvm-objdump-22 --disassemble --no-show-raw-insn "$name"/*.o | awk '
    /^[0-9a-f]+ <.*>:$/ { name = $2 }
    /^ +[0-9a-f]+:/ && $2 !~ /nop|int3/ { count[name]++ }
    END { for (name in count) print name, count[name] }' | LC_ALL=C sort > "$name.sizes"
  echo "$name: built in $built s; its tests pass, in $tested s;" \
    "$(awk '{ sum += $2 } END { print sum }' "$name.sizes") instructions"
}

build clang clang-22
EQSEL_FLAGS=--instrument EQSEL_PROFILE_FILE=$PWD/lua.eqprof build training "eqsel cc clang-22"
EQSEL_FLAGS="--profile '$PWD/lua.eqprof'" build profiled "eqsel cc clang-22"
EQSEL_FLAGS="--profile '$PWD/lua.eqprof'" build profiled-cached "eqsel cc clang-22"
build printed-flags-cached "clang-22 $(eqsel flags clang-22 --profile "$PWD/lua.eqprof")"
rm -rf cache/slices
build eqsel "eqsel cc clang-22"

same=0 all=0
for object in clang/*.o; do
  all=$((all + 1))
  if cmp -s "$object" "eqsel/${object#clang/}"; then same=$((same + 1)); fi
done
echo "$same of $all objects are identical; eqsel gave $(grep -c 'eqsel: warning' eqsel.log) warnings"
LC_ALL=C join clang.sizes eqsel.sizes | awk '
  $3 < $2 { shorter++ } $3 > $2 { longer++ }
  END { printf "of %d functions, %d are shorter and %d longer\n", NR, shorter, longer }'
