# `make run` starts a cluster on this machine, and `make test` runs every test. Both install what is missing first.

.PHONY: run dist test bench faults lint setup down reset

run:
	@scripts/setup
	cargo build --release --locked
	@scripts/cluster up

dist:
	@scripts/dist

down reset:
	@scripts/cluster $@

setup:
	@scripts/setup --tests

test: setup
	@scripts/test
	@TROUPE_BIN=$${CARGO_TARGET_DIR:-target}/debug/troupe scripts/compat

bench: setup
	@scripts/bench

faults: setup
	@scripts/faults

lint:
	@scripts/lint
