$(call fuzzed_test,block,,$(wildcard test/host/block/*.cpp),rings)
