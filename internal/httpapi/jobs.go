package httpapi

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/httpreply"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
)

// maxInline is the largest result that fits a Lambda's 6 MB once it is base64.
const maxInline = 4 << 20

// A receipt is the answer for one job that has been accepted.
type receipt struct {
	ID    string    `json:"id"`
	State job.State `json:"state"`
	API   string    `json:"api"`
	Key   string    `json:"key,omitempty"`
}

// A linkedResult is a result whose body is too large to send, and is linked to instead.
type linkedResult struct {
	job.Result
	Omitted  bool   `json:"body_omitted"`
	Location string `json:"body_location"`
}

func (h *handler) submitJobs(w http.ResponseWriter, r *http.Request, _ string) error {
	jobs, isArray, err := h.readJobs(w, r)
	if err != nil {
		return err
	}
	submission := submissionOf(r)
	dryRun, err := queryFlag(r.URL.Query(), "dry_run")
	if err != nil {
		return err
	}
	submission.RetryDead, err = queryFlag(r.URL.Query(), "retry_dead")
	if err != nil {
		return err
	}

	var accepted []engine.Receipt
	if dryRun {
		err = h.engine.Producer.Validate(r.Context(), jobs, submission)
	} else {
		accepted, err = h.engine.Producer.Submit(r.Context(), jobs, submission)
	}
	switch {
	case err != nil && isArray:
		return withJobIndex(err)
	case err != nil:
		return err
	case dryRun:
		w.WriteHeader(http.StatusNoContent)
		return nil
	}

	receipts := make([]receipt, len(accepted))
	for i, a := range accepted {
		receipts[i] = receipt{ID: a.ID, State: a.State, API: a.API, Key: a.Key}
	}
	if isArray {
		httpreply.JSON(w, http.StatusAccepted, receipts)
		return nil
	}
	w.Header().Set("Location", h.jobURL(accepted[0].Ref))
	httpreply.JSON(w, http.StatusAccepted, receipts[0])
	return nil
}

var traceparent = regexp.MustCompile(`^00-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}$`)

// submissionOf carries the request's traceparent on to its jobs. One that is not valid,
// such as one with an id of all zeros, is ignored, as W3C Trace Context requires.
func submissionOf(r *http.Request) engine.Submission {
	match := traceparent.FindStringSubmatch(r.Header.Get("Traceparent"))
	if match == nil || strings.Trim(match[1], "0") == "" || strings.Trim(match[2], "0") == "" {
		return engine.Submission{}
	}
	return engine.Submission{Trace: match[0]}
}

// jobURL returns the path and query at which a job is found.
func (h *handler) jobURL(ref job.Ref) string {
	segment := url.PathEscape(ref.ID)
	query := url.Values{}
	if ref.ID == "." || ref.ID == ".." { // clients resolve these, however they are escaped
		segment = "-"
		query.Set("id", ref.ID)
	}
	if len(h.engine.Config.APIs) > 1 {
		query.Set("api", ref.API)
	}
	if ref.Key != "" {
		query.Set("key", ref.Key)
	}
	path := "/v1/jobs/" + segment
	if len(query) == 0 {
		return path
	}
	return path + "?" + strings.ReplaceAll(query.Encode(), "+", "%20")
}

func (h *handler) findJob(r *http.Request, id string) (*jobstore.Record, error) {
	query, err := parseQuery(r)
	if err != nil {
		return nil, err
	}
	return h.engine.Jobs.Find(r.Context(), job.Ref{API: query.Get("api"), Key: query.Get("key"), ID: id})
}

func (h *handler) getJob(w http.ResponseWriter, r *http.Request, id string) error {
	record, err := h.findJob(r, id)
	if err != nil {
		return err
	}
	return h.writeResult(w, r, record)
}

func (h *handler) cancelJob(w http.ResponseWriter, r *http.Request, id string) error {
	record, err := h.findJob(r, id)
	if err != nil {
		return err
	}
	record, err = h.engine.Jobs.Cancel(r.Context(), record)
	if err != nil {
		return err
	}
	return h.writeResult(w, r, record)
}

// writeResult answers with all that is known of a job, or with where to read it.
func (h *handler) writeResult(w http.ResponseWriter, r *http.Request, record *jobstore.Record) error {
	result, err := h.engine.Jobs.Result(r.Context(), record)
	if err != nil {
		return err
	}
	text := result.JSON()
	if len(text) <= maxInline || h.Links == nil || record.Reply.Blob == "" {
		httpreply.RawJSON(w, http.StatusOK, append(text, '\n'))
		return nil
	}
	link, err := h.Links.DownloadURL(r.Context(), record.Reply.Blob)
	if err != nil {
		return err
	}
	w.Header().Set("Location", link)
	httpreply.JSON(w, http.StatusSeeOther, linkedResult{Result: record.Result(), Omitted: true, Location: link})
	return nil
}
