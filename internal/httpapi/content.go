package httpapi

import (
	"net/http"

	"github.com/sluice/sluice/internal/config"
)

// contentTypes lets "sluice send" escape a template as the call will be sent.
func (s *server) contentTypes(w http.ResponseWriter, _ *http.Request, _ string) error {
	byAPI := map[string]config.ContentTypes{}
	for name, api := range s.engine.Config.APIs {
		byAPI[name] = api.ContentTypes()
	}
	answer(w, http.StatusOK, byAPI)
	return nil
}
