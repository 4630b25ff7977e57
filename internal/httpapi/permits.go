package httpapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/reply"
)

const (
	// maxWait leaves time to answer within API Gateway's 29 seconds.
	maxWait = 20 * time.Second
	// maxNotice bounds what one holder can add to a limit's window.
	maxNotice = 30 * time.Second
	// maxHold is the longest that a Lambda runs.
	maxHold = 15 * time.Minute
)

var errTwoEndings = &job.Error{Message: "give only one of status, unused, failure and no_reply"}

func (s *server) permit(w http.ResponseWriter, r *http.Request, _ string) error {
	m, err := readMembers(w, r, "api", "key", "method", "path", "body", "cost", "priority", "wait_s", "start_within_s", "timeout_s")
	if err != nil {
		return err
	}
	var ask engine.PermitRequest
	if err := cmp.Or(
		m.duration("wait_s", &ask.Wait, maxWait),
		m.duration("start_within_s", &ask.Notice, maxNotice),
		m.duration("timeout_s", &ask.Hold, maxHold),
	); err != nil {
		return err
	}
	ask.Call, err = m.job()
	if err != nil {
		return err
	}
	if err := address(&ask.Call, r.URL.Query()); err != nil {
		return err
	}
	issued, denied, err := s.engine.Permits.Issue(r.Context(), ask)
	if err != nil {
		return err
	}
	if denied != nil {
		return problemf(http.StatusTooManyRequests, "waiting for %s", denied.Reason).after(denied.Wait)
	}
	w.Header().Set("Location", "/v1/permits/"+issued.ID)
	answer(w, http.StatusCreated, struct {
		ID      string    `json:"id"`
		API     string    `json:"api"`
		Key     string    `json:"key,omitempty"`
		StartBy time.Time `json:"start_by"`
		Left    float64   `json:"start_within_s"`
		Ends    time.Time `json:"expires_at"`
	}{issued.ID, issued.API, issued.Key, issued.StartBy.UTC(), seconds(issued.Left), issued.Ends.UTC()})
	return nil
}

func (m members) duration(name string, d *time.Duration, most time.Duration) error {
	var n float64
	if m.take(name, &n, "") != nil || n < 0 || n > most.Seconds() {
		return &job.Error{Field: name, Message: fmt.Sprintf("must be a number of seconds from 0 to %g", most.Seconds())}
	}
	*d = time.Duration(n * float64(time.Second))
	return nil
}

// job reads the fields as a job's, of which even the path may be missing.
func (m members) job() (job.Job, error) {
	_, named := m["path"]
	if !named {
		m["path"] = json.RawMessage(`"/"`)
	}
	j, err := job.Parse(encode(m))
	if !named {
		j.Path = ""
	}
	return j, err
}

func (s *server) handBack(w http.ResponseWriter, r *http.Request, id string) error {
	// A holder may repeat the permit's id, api and key, as for a job. The path's id is enough.
	m, err := readMembers(w, r, "status", "headers", "body", "cost", "unused", "no_reply", "failure", "id", "api", "key")
	if err != nil {
		return err
	}
	back, err := m.permitReturn()
	if err != nil {
		return err
	}
	if len(id) > job.MaxName {
		return engine.ErrNoSuchPermit
	}
	verdict, err := s.engine.Permits.HandBack(r.Context(), id, back)
	if err != nil {
		return err
	}
	answer(w, http.StatusOK, struct {
		ID      string        `json:"id"`
		Outcome reply.Outcome `json:"outcome,omitempty"`
		Reason  string        `json:"reason,omitempty"`
		Wait    float64       `json:"wait_s,omitempty"`
	}{id, verdict.Outcome, verdict.Reason, seconds(max(verdict.Wait, verdict.MinWait))})
	return nil
}

func (m members) permitReturn() (back engine.Return, err error) {
	if raw, ok := m["status"]; ok {
		status, err := strconv.Atoi(gjson.ParseBytes(raw).String())
		if err != nil || status < 100 || status > 999 {
			return back, &job.Error{Field: "status", Message: "must be the reply's status code, such as 200"}
		}
		back.Reply.Status = status
	}
	back.Reply.Header, err = headersOf(m["headers"])
	if err != nil {
		return back, err
	}
	if err := m.take("unused", &back.Unused, "true or false"); err != nil {
		return back, err
	}
	back.Failure, err = m.failure()
	if err != nil {
		return back, err
	}
	replied := back.Reply.Status != 0
	failed := back.Failure != ""
	if (back.Unused && failed) || (replied && (back.Unused || failed)) {
		return back, errTwoEndings
	}
	if !replied && len(back.Reply.Header) > 0 {
		return back, &job.Error{Field: "status", Message: "is required with headers"}
	}
	delete(m, "status")
	delete(m, "headers")
	rest, err := m.job() // a body and costs are written as a job's are
	back.Reply.Body = rest.Body
	back.Actual = rest.Cost
	return back, err
}

// failure reads why a call has no reply. It is empty if the holder reports none.
func (m members) failure() (engine.Failure, error) {
	const known = "unreachable, dropped or gave_up"
	var failure engine.Failure
	var noReply bool
	if err := cmp.Or(m.take("failure", &failure, known), m.take("no_reply", &noReply, "true or false")); err != nil {
		return "", err
	}
	if noReply && failure != "" {
		return "", errTwoEndings
	}
	if noReply {
		return engine.NoReply, nil
	}
	switch failure {
	case "", engine.Unreachable, engine.Dropped, engine.GaveUp:
		return failure, nil
	}
	return "", &job.Error{Field: "failure", Message: "must be " + known}
}

// headersOf reads the shapes in which HTTP libraries give headers: an object whose
// values are scalars or lists of them, or a list of [name, value] pairs.
func headersOf(raw json.RawMessage) (http.Header, error) {
	all := gjson.ParseBytes(raw)
	header := http.Header{}
	fault := &job.Error{Field: "headers", Message: "must be an object of names and values, or a list of [name, value] pairs"}
	if raw != nil && !all.IsObject() && !all.IsArray() {
		return nil, fault
	}
	for name, values := range all.ForEach {
		if all.IsArray() {
			pair := values.Array()
			if len(pair) != 2 || pair[0].Type != gjson.String {
				return nil, fault
			}
			name = pair[0]
			values = pair[1]
		}
		for _, value := range values.Array() {
			header.Add(name.Str, value.String())
		}
	}
	return header, nil
}
