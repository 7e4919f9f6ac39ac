# The gateway, the IP stack of sockets, and lwIP. A program that has these adds $(gateway_sources) to
# its own, and one that serves the socket protocol also $(socket_sources).
ifndef gateway_sources
gateway_folder := services/netsvc/gateway
sockets_folder := services/netsvc/sockets
gateway_sources := $(wildcard $(gateway_folder)/*.cpp $(sockets_folder)/stack/*.cpp) \
    $(sockets_folder)/arena.cpp $(gateway_folder)/lwip/core.c
socket_sources := $(filter-out $(gateway_sources),\
    $(wildcard $(sockets_folder)/*.cpp services/netsvc/policy/*.cpp))

$(call debian_source,lwip-2.2.1,l/lwip/lwip_2.2.1+dfsg1.orig.tar.xz,\
    83729c274c499d3348e9fbbe043a3113f3fa8953e7efddc7c21c7fcbb1f2b7b1)

lwip := $(CACHE)/src/lwip-2.2.1
lwip_flags := -isystem $(lwip)/src/include -I$(gateway_folder)/lwip $(hide_cache)
lwip_inputs := $(lwip)/.unpacked $(gateway_folder)/sources.mk \
    $(wildcard $(gateway_folder)/lwip/*.h $(gateway_folder)/lwip/arch/*.h)

# It is C, so it stays out of link-time optimisation.
lwip_dropped_flags := -fno-rtti -fno-threadsafe-statics -flto

define lwip_rules
$(BUILD)/obj/$1/$(gateway_folder)/lwip/core.c.o: $(gateway_folder)/lwip/core.c $(lwip_inputs) \
    $(BUILD)/obj/$1/flags
	$$(call say,CC,$$<)
	@mkdir -p $$(@D)
	$$(quiet)$$(cxx.$1) -x c -std=c11 $$(filter-out $(lwip_dropped_flags),$$(flags.$1)) \
	    $(lwip_flags) -isystem $(lwip)/src -MD -c $$< -o $$@
endef
$(foreach name,user host sanitized fuzz,$(eval $(call lwip_rules,$(name))))

# $(call uses_lwip,SOURCES): they include lwIP's headers.
uses_lwip = $(foreach flavour,user host sanitized fuzz,$(foreach object,$(call objects,$(flavour),$1),\
    $(eval $(object) $(object:.o=.tidy): extra_flags := $(lwip_flags))\
    $(eval $(object) $(object:.o=.tidy): $(lwip_inputs))))
$(call uses_lwip,$(gateway_folder)/stack.cpp $(wildcard $(addsuffix /*.cpp,$(sockets_folder) \
    $(sockets_folder)/stack)))
endif
