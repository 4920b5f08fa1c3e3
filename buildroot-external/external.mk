# A checkout holds this tree beside runner/. An installed kmatrix holds it in kmatrix/data/.
KMATRIX_DATA_PATH = $(abspath $(BR2_EXTERNAL_KMATRIX_PATH)/..)
KMATRIX_PYTHON_PATH = $(abspath $(or $(wildcard $(KMATRIX_DATA_PATH)/runner/kmatrix),$(KMATRIX_DATA_PATH)/..))

# For post-build.sh.
export KMATRIX_PYTHON_PATH

include $(sort $(wildcard $(BR2_EXTERNAL_KMATRIX_PATH)/package/*/*.mk))
