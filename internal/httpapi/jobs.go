package httpapi

import (
	"cmp"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/membudget"
)

// maxInline is the largest result that fits a Lambda's 6 MB once it is base64.
const maxInline = 4 << 20

type receipt struct {
	ID    string    `json:"id"`
	State job.State `json:"state"`
	API   string    `json:"api"`
	Key   string    `json:"key,omitempty"`
}

func (s *server) submit(w http.ResponseWriter, r *http.Request, _ string) error {
	jobs, isArray, err := s.readJobs(w, r)
	if err != nil {
		return err
	}
	how := submission(r)
	var dryRun bool
	if err := cmp.Or(flag(r, "dry_run", &dryRun), flag(r, "retry_dead", &how.RetryDead)); err != nil {
		return err
	}
	var accepted []engine.Receipt
	if dryRun {
		err = s.engine.Producer.Validate(r.Context(), jobs, how)
	} else {
		accepted, err = s.engine.Producer.Submit(r.Context(), jobs, how)
	}
	switch {
	case err != nil && isArray:
		return inArray(err)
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
		answer(w, http.StatusAccepted, receipts)
		return nil
	}
	w.Header().Set("Location", s.location(accepted[0].Ref))
	answer(w, http.StatusAccepted, receipts[0])
	return nil
}

var traceparent = regexp.MustCompile(`^00-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}$`)

// submission ignores a traceparent that is not valid, as W3C Trace Context asks.
func submission(r *http.Request) engine.Submission {
	m := traceparent.FindStringSubmatch(r.Header.Get("Traceparent"))
	if m == nil || strings.Trim(m[1], "0") == "" || strings.Trim(m[2], "0") == "" {
		return engine.Submission{}
	}
	return engine.Submission{Trace: m[0]}
}

func (s *server) location(ref job.Ref) string {
	segment := url.PathEscape(ref.ID)
	query := url.Values{}
	if ref.ID == "." || ref.ID == ".." { // clients resolve these, however they are escaped
		segment = "-"
		query.Set("id", ref.ID)
	}
	if len(s.engine.Config.APIs) > 1 {
		query.Set("api", ref.API)
	}
	if ref.Key != "" {
		query.Set("key", ref.Key)
	}
	return strings.TrimSuffix("/v1/jobs/"+segment+"?"+strings.ReplaceAll(query.Encode(), "+", "%20"), "?")
}

func (s *server) find(r *http.Request, id string) (*jobstore.Record, error) {
	query, err := queryOf(r)
	if err != nil {
		return nil, err
	}
	return s.engine.Jobs.Find(r.Context(), job.Ref{API: query.Get("api"), Key: query.Get("key"), ID: id})
}

func (s *server) get(w http.ResponseWriter, r *http.Request, id string) error {
	record, err := s.find(r, id)
	if err != nil {
		return err
	}
	return s.result(w, r, record)
}

func (s *server) cancel(w http.ResponseWriter, r *http.Request, id string) error {
	record, err := s.find(r, id)
	if err == nil {
		record, err = s.engine.Jobs.Cancel(r.Context(), record)
	}
	if err != nil {
		return err
	}
	return s.result(w, r, record)
}

// result answers with all that is known of a job, or with where to read it.
func (s *server) result(w http.ResponseWriter, r *http.Request, record *jobstore.Record) error {
	result, err := s.engine.Jobs.Result(r.Context(), record)
	if err != nil {
		return err
	}
	text := result.JSON()
	if len(text) <= maxInline || s.Links == nil || record.Reply.Blob == "" {
		write(w, http.StatusOK, "application/json", append(text, '\n'))
		return nil
	}
	link, err := s.Links.DownloadURL(r.Context(), record.Reply.Blob)
	if err != nil {
		return err
	}
	w.Header().Set("Location", link)
	answer(w, http.StatusSeeOther, struct {
		job.Result
		Omitted  bool   `json:"body_omitted"`
		Location string `json:"body_location"`
	}{record.Result(), true, link})
	return nil
}

func (s *server) call(w http.ResponseWriter, r *http.Request, _ string) error {
	jobs, isArray, err := s.readJobs(w, r)
	if err != nil {
		return err
	}
	if isArray {
		return problemf(http.StatusBadRequest, "a call is one job; send an array to /v1/jobs")
	}
	record, err := s.callOrQueue(r, jobs)
	if err != nil {
		return err
	}
	// From here on the job stands. An error would have the caller make it again.
	if record.State.Finished() && s.result(w, r, record) == nil {
		return nil
	}
	result := record.Result()
	if record.State == job.Queued {
		result.Waiting = s.turnOf(r, record)
	}
	w.Header().Set("Location", s.location(record.Ref))
	write(w, http.StatusAccepted, "application/json", append(result.JSON(), '\n'))
	return nil
}

// callOrQueue makes the one job's call at once, unless calls in flight hold all
// the memory that they may.
func (s *server) callOrQueue(r *http.Request, jobs []job.Job) (*jobstore.Record, error) {
	ctx := r.Context()
	if membudget.TryHoldForCall(ctx) {
		return s.engine.Consumer.CallNow(ctx, &jobs[0], submission(r))
	}
	receipts, err := s.engine.Producer.Submit(ctx, jobs, submission(r))
	if err != nil {
		return nil, err
	}
	record, err := s.engine.Jobs.Find(ctx, receipts[0].Ref)
	if err != nil {
		// The job stands, and its Location will tell the rest.
		record = &jobstore.Record{Ref: receipts[0].Ref, State: job.Queued}
	}
	return record, nil
}

// turnOf estimates when a job that has just been queued will start. It returns
// nil if the stores cannot say.
func (s *server) turnOf(r *http.Request, record *jobstore.Record) *job.Waiting {
	ctx := r.Context()
	own, err := s.engine.Jobs.Result(ctx, record)
	if err != nil {
		return nil
	}
	ahead, err := s.engine.Lines.Backlog(ctx, record.Line())
	if err != nil {
		return own.Waiting
	}
	// The job may have reached its line by now. If not, this is one turn early.
	turn, err := s.engine.Estimator.Estimate(ctx, record.Line(), max(1, ahead))
	if err != nil || (own.Waiting != nil && own.Waiting.Until.After(turn.Until)) {
		return own.Waiting
	}
	return &turn
}
