################################################################################
#
# kmatrix-microbenchmarks
#
################################################################################

KMATRIX_MICROBENCHMARKS_SITE = $(KMATRIX_DATA_PATH)/runner/workloads
KMATRIX_MICROBENCHMARKS_SITE_METHOD = local
KMATRIX_MICROBENCHMARKS_LICENSE = MIT

# Each folder with C sources is one program, named after it.
KMATRIX_MICROBENCHMARKS_NAMES = \
	$(sort $(notdir $(patsubst %/,%,$(dir $(wildcard $(KMATRIX_MICROBENCHMARKS_SITE)/*/*.c)))))

define KMATRIX_MICROBENCHMARKS_BUILD_CMDS
	$(foreach name,$(KMATRIX_MICROBENCHMARKS_NAMES), \
		$(TARGET_CC) $(TARGET_CFLAGS) $(TARGET_LDFLAGS) -O2 -static -pthread \
			-o $(@D)/$(name)/$(name) $(@D)/$(name)/*.c -lm
	)
endef

define KMATRIX_MICROBENCHMARKS_INSTALL_TARGET_CMDS
	$(foreach name,$(KMATRIX_MICROBENCHMARKS_NAMES), \
		$(INSTALL) -D -m 0755 $(@D)/$(name)/$(name) $(TARGET_DIR)/workloads/$(name)/$(name)
	)
endef

$(eval $(generic-package))
