package httpapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/httpreply"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/reply"
)

const (
	// maxWait leaves time to answer within API Gateway's 29 seconds.
	maxWait = 20 * time.Second
	// maxNotice bounds the time that a holder may take to start its call, which is
	// added to each limit's window.
	maxNotice = 30 * time.Second
	// maxHold is the longest that a Lambda runs.
	maxHold = 15 * time.Minute
)

var errTwoOutcomes = &job.Error{Message: "give only one of status, unused, failure and no_reply"}

// An issuedPermit is the answer to a request for a permit.
type issuedPermit struct {
	ID      string    `json:"id"`
	API     string    `json:"api"`
	Key     string    `json:"key,omitempty"`
	StartBy time.Time `json:"start_by"`
	Left    float64   `json:"start_within_s"`
	Ends    time.Time `json:"expires_at"`
}

// A returnedPermit is the answer to a permit that is handed back. It says what
// Sluice made of the reply that its holder reported.
type returnedPermit struct {
	ID      string        `json:"id"`
	Outcome reply.Outcome `json:"outcome,omitempty"`
	Reason  string        `json:"reason,omitempty"`
	Wait    float64       `json:"wait_s,omitempty"`
}

func (h *handler) issuePermit(w http.ResponseWriter, r *http.Request, _ string) error {
	body, err := readFields(w, r,
		"api", "key", "method", "path", "body", "cost", "priority", "wait_s", "start_within_s", "timeout_s")
	if err != nil {
		return err
	}
	var request engine.PermitRequest
	err = cmp.Or(
		body.popDuration("wait_s", &request.Wait, maxWait),
		body.popDuration("start_within_s", &request.Notice, maxNotice),
		body.popDuration("timeout_s", &request.Hold, maxHold),
	)
	if err != nil {
		return err
	}
	request.Call, err = body.asJob()
	if err != nil {
		return err
	}
	if err := applyQueryDefaults(&request.Call, r.URL.Query()); err != nil {
		return err
	}

	issued, denied, err := h.engine.Permits.Issue(r.Context(), request)
	if err != nil {
		return err
	}
	if denied != nil {
		return retryAfter(denied.Wait, http.StatusTooManyRequests, "waiting for %s", denied.Reason)
	}
	w.Header().Set("Location", "/v1/permits/"+issued.ID)
	httpreply.JSON(w, http.StatusCreated, issuedPermit{
		ID:      issued.ID,
		API:     issued.API,
		Key:     issued.Key,
		StartBy: issued.StartBy.UTC(),
		Left:    seconds(issued.Left),
		Ends:    issued.Ends.UTC(),
	})
	return nil
}

func (h *handler) handBackPermit(w http.ResponseWriter, r *http.Request, id string) error {
	// A holder may repeat the permit's id, api and key, as for a job. The path's id is enough.
	body, err := readFields(w, r,
		"status", "headers", "body", "cost", "unused", "no_reply", "failure", "id", "api", "key")
	if err != nil {
		return err
	}
	report, err := parseReturn(body)
	if err != nil {
		return err
	}
	if len(id) > job.MaxName {
		return engine.ErrNoSuchPermit
	}

	verdict, err := h.engine.Permits.HandBack(r.Context(), id, report)
	if err != nil {
		return err
	}
	httpreply.JSON(w, http.StatusOK, returnedPermit{
		ID:      id,
		Outcome: verdict.Outcome,
		Reason:  verdict.Reason,
		Wait:    seconds(max(verdict.Wait, verdict.MinWait)),
	})
	return nil
}

// parseReturn reads what a holder reports of its call.
func parseReturn(body fields) (report engine.Return, err error) {
	if raw, ok := body["status"]; ok {
		status, err := strconv.Atoi(gjson.ParseBytes(raw).String())
		if err != nil || status < 100 || status > 999 {
			return report, &job.Error{Field: "status", Message: "must be the reply's status code, such as 200"}
		}
		report.Reply.Status = status
	}
	report.Reply.Header, err = parseHeaders(body["headers"])
	if err != nil {
		return report, err
	}
	if err := body.pop("unused", &report.Unused, "true or false"); err != nil {
		return report, err
	}
	report.Failure, err = popFailure(body)
	if err != nil {
		return report, err
	}

	replied := report.Reply.Status != 0
	failed := report.Failure != ""
	if (replied && failed) || (report.Unused && (replied || failed)) {
		return report, errTwoOutcomes
	}
	if !replied && len(report.Reply.Header) > 0 {
		return report, &job.Error{Field: "status", Message: "is required with headers"}
	}

	delete(body, "status")
	delete(body, "headers")
	rest, err := body.asJob() // a body and costs are written as a job's are
	report.Reply.Body = rest.Body
	report.Actual = rest.Cost
	return report, err
}

// popFailure reads why a call has no reply. It is empty if the holder reports none.
func popFailure(body fields) (engine.Failure, error) {
	const known = "unreachable, dropped or gave_up"
	var failure engine.Failure
	var noReply bool
	if err := body.pop("failure", &failure, known); err != nil {
		return "", err
	}
	if err := body.pop("no_reply", &noReply, "true or false"); err != nil {
		return "", err
	}
	if noReply && failure != "" {
		return "", errTwoOutcomes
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

// parseHeaders reads the shapes in which HTTP libraries give headers: an object whose
// values are scalars or lists of them, or a list of [name, value] pairs.
func parseHeaders(raw json.RawMessage) (http.Header, error) {
	all := gjson.ParseBytes(raw)
	header := http.Header{}
	invalid := &job.Error{
		Field:   "headers",
		Message: "must be an object of names and values, or a list of [name, value] pairs",
	}
	if raw != nil && !all.IsObject() && !all.IsArray() {
		return nil, invalid
	}
	for name, values := range all.ForEach {
		if all.IsArray() {
			pair := values.Array()
			if len(pair) != 2 || pair[0].Type != gjson.String {
				return nil, invalid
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
