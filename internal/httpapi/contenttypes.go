package httpapi

import (
	"net/http"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/httpreply"
)

// contentTypes lets "sluice send" escape a template as the call will be sent.
func (h *handler) contentTypes(w http.ResponseWriter, _ *http.Request, _ string) error {
	byAPI := map[string]config.ContentTypes{}
	for name, api := range h.engine.Config.APIs {
		byAPI[name] = api.ContentTypes()
	}
	httpreply.JSON(w, http.StatusOK, byAPI)
	return nil
}
