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

// read reads the file. Only the server has the configuration, so it is asked for
// its Content-Types if a template needs them.
func (f *sendFlags) read(cmd *cobra.Command, path string, connect func() (*remote.Client, error)) (*jobFile, error) {
	types := &serverTypes{cmd: cmd, connect: connect}
	f.file.ContentType = types.of
	file, err := f.file.readUntil(cmd.Context(), cmd.InOrStdin(), path, func(*job.Job) error { return nil })
	// After an interruption the reading may go on, and types is still its own.
	if cmd.Context().Err() != nil || types.err == nil {
		return file, err
	}
	if err == nil {
		file.Close()
	}
	return nil, fmt.Errorf("%w\nnothing was sent", types.err)
}

// serverTypes are a server's Content-Types, fetched when first needed.
type serverTypes struct {
	cmd     *cobra.Command
	connect func() (*remote.Client, error)

	asked bool
	byAPI map[string]config.ContentTypes
	err   error
}

func (s *serverTypes) of(j *job.Job) string {
	if own, ok := j.OwnContentType(); ok {
		return own
	}
	if !s.asked {
		s.asked = true
		s.err = s.fetch()
	}
	if s.byAPI == nil {
		return "" // an older server, whose user has been warned
	}
	if j.API == "" && len(s.byAPI) == 1 {
		for _, only := range s.byAPI {
			return only.Stated(j)
		}
	}
	return s.byAPI[j.API].Stated(j) // the server refuses an API that it does not have
}

func (s *serverTypes) fetch() error {
	server, err := s.connect()
	if err != nil {
		return err
	}
	answer, err := server.ContentTypes(s.cmd.Context())
	if refusal, ok := errors.AsType[*remote.Refusal](err); ok {
		if refusal.Status == http.StatusNotFound {
			fmt.Fprintln(s.cmd.ErrOrStderr(), "sluice: the server is an older one, and does not say which Content-Type it sends; if --body is a form, XML or JSON, name its type with --header so that its values are escaped")
			return nil
		}
		denied := accessError(refusal)
		if denied != nil {
			return usageError(denied)
		}
	}
	if err != nil {
		return err
	}
	if json.Unmarshal(answer, &s.byAPI) != nil {
		return errors.New("the server's answer does not list Content-Types; is it Sluice?")
	}
	return nil
}
