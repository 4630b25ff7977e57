package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/remote"
)

// serverContentTypes are the Content-Types that a server sends to its APIs, by which
// the values in a body's template are escaped. They are fetched when first needed.
type serverContentTypes struct {
	cmd     *cobra.Command
	connect func() (*remote.Client, error)

	fetched bool
	byAPI   map[string]config.ContentTypes
	err     error
}

// of returns the Content-Type that j would be sent with, or "" if it is not known.
func (s *serverContentTypes) of(j *job.Job) string {
	if own, ok := j.OwnContentType(); ok {
		return own
	}
	if !s.fetched {
		s.fetched = true
		s.err = s.fetch()
	}
	if s.byAPI == nil {
		return "" // the fetch failed, or the server is too old and the user has been warned
	}
	if j.API == "" && len(s.byAPI) == 1 {
		for _, only := range s.byAPI {
			return only.Stated(j)
		}
	}
	return s.byAPI[j.API].Stated(j) // the server refuses an API that it does not have
}

func (s *serverContentTypes) fetch() error {
	server, err := s.connect()
	if err != nil {
		return err
	}
	answer, err := server.ContentTypes(s.cmd.Context())
	if refusal, ok := errors.AsType[*remote.Refusal](err); ok {
		if refusal.Status == http.StatusNotFound {
			fmt.Fprintln(s.cmd.ErrOrStderr(),
				"sluice: the server is an older one, and does not say which Content-Type it sends; "+
					"if --body is a form, XML or JSON, name its type with --header so that its values are escaped")
			return nil
		}
		if err := accessError(refusal); err != nil {
			return usageError(err)
		}
	}
	if err != nil {
		return err
	}
	if err := json.Unmarshal(answer, &s.byAPI); err != nil {
		return errors.New("the server's answer does not list Content-Types; is it Sluice?")
	}
	return nil
}
