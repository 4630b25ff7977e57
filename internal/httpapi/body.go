package httpapi

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/httpreply"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/membudget"
)

// readBody reads at most limit bytes. It accepts any Content-Type, since curl calls
// JSON a form unless it is told otherwise.
func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	tooLarge := httpreply.Problemf(http.StatusRequestEntityTooLarge, "this request is at most %d MiB", limit>>20)
	if r.ContentLength > limit {
		return nil, tooLarge
	}
	encoding := r.Header.Get("Content-Encoding")
	if encoding != "" && !strings.EqualFold(encoding, "identity") {
		return nil, httpreply.Problemf(http.StatusUnsupportedMediaType, "send the body without a Content-Encoding")
	}

	data, err := membudget.ReadAll(r.Context(), http.MaxBytesReader(w, r.Body, limit))
	mediaType, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if err == nil && mediaType == "multipart/form-data" {
		data, err = readSinglePart(multipart.NewReader(bytes.NewReader(data), params["boundary"]))
	}
	if _, overLimit := errors.AsType[*http.MaxBytesError](err); overLimit {
		return nil, tooLarge
	}
	if err != nil && !errors.Is(err, membudget.ErrBusy) {
		return nil, httpreply.Problemf(http.StatusBadRequest, "could not read the body: %v", err)
	}
	return data, err
}

// readSinglePart reads what "curl -F" sends. A second part is refused rather than dropped.
func readSinglePart(form *multipart.Reader) ([]byte, error) {
	part, err := form.NextPart()
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(part)
	if err != nil {
		return nil, err
	}
	_, err = form.NextPart()
	if !errors.Is(err, io.EOF) {
		return nil, errors.New("a form must have one part, which holds the JSON")
	}
	return data, nil
}

// readJobs reads one job or an array of them, from the request's body or from the
// upload that its query names.
func (h *handler) readJobs(w http.ResponseWriter, r *http.Request) (jobs []job.Job, isArray bool, err error) {
	query := r.URL.Query()
	var data []byte
	if query.Get("upload") == "" {
		data, err = readBody(w, r, job.MaxEncoded)
	} else {
		data, err = h.readUpload(r.Context(), query.Get("upload"))
	}
	if err != nil {
		return nil, false, err
	}

	jobs, isArray, err = job.ParseBatch(data)
	if err != nil {
		return nil, false, err
	}
	for i := range jobs {
		if err := applyQueryDefaults(&jobs[i], query); err != nil {
			return nil, false, err
		}
	}
	// A job that is sent again has its record read, with a reply of any size.
	if err := membudget.Reserve(r.Context(), h.engine.Jobs.RecordsSize(jobs)); err != nil {
		return nil, false, err
	}
	return jobs, isArray, nil
}
