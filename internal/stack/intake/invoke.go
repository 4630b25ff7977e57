package intake

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-lambda-go/lambda/messages"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
)

// operations are the direct invokes that submit nothing, and the routes that
// answer them. A route that ends in a slash takes an id.
var operations = map[string]struct{ method, path string }{
	"call":      {http.MethodPost, "/v1/calls"},
	"get":       {http.MethodGet, "/v1/jobs/"},
	"cancel":    {http.MethodDelete, "/v1/jobs/"},
	"permit":    {http.MethodPost, "/v1/permits"},
	"hand_back": {http.MethodDelete, "/v1/permits/"},
}

// operationOf reads a payload such as {"get": {"id": "invoice-42"}}. The name is
// empty for any other.
func operationOf(payload []byte) (name string, argument gjson.Result) {
	for key, value := range gjson.ParseBytes(payload).ForEach {
		_, known := operations[key.Str]
		if !known || !value.IsObject() || name != "" {
			return "", argument
		}
		name = key.Str
		argument = value
	}
	return name, argument
}

// runOperation turns an operation into a request to the HTTP API.
func (in *Intake) runOperation(ctx context.Context, name string, argument gjson.Result) ([]byte, error) {
	op := operations[name]
	if !strings.HasSuffix(op.path, "/") {
		return in.callAPI(ctx, op.method, op.path, []byte(argument.Raw))
	}

	// The argument's id, api and key go in the query, and the rest of it is the body.
	query := url.Values{}
	var rest []string
	for key, value := range argument.ForEach {
		if key.Str == "id" || key.Str == "api" || key.Str == "key" {
			query.Set(key.Str, value.String())
		} else {
			rest = append(rest, key.Raw+":"+value.Raw)
		}
	}
	if query.Get("id") == "" {
		return nil, functionError(http.StatusBadRequest, name+".id: is required")
	}
	target := op.path + "-?" + query.Encode() // the query's id takes the place of the "-"
	body := "{" + strings.Join(rest, ",") + "}"
	return in.callAPI(ctx, op.method, target, []byte(body))
}

// submitDirect submits a payload that is in no wrapper. Its sender waits for the
// answer, so a refusal is the function's error, which also fails a task.
func (in *Intake) submitDirect(ctx context.Context, it item) ([]byte, error) {
	jobs, err := it.jobs(in.engine.Config)
	if errors.Is(err, job.ErrTooLarge) {
		return nil, functionError(http.StatusRequestEntityTooLarge, err.Error())
	}
	if err != nil {
		return nil, functionError(http.StatusBadRequest, err.Error())
	}
	if err := in.answerDuplicateTasks(ctx, jobs); err != nil {
		return nil, err
	}

	encoded := make([][]byte, len(jobs))
	for i := range jobs {
		encoded[i] = jobs[i].AppendJSON(nil)
	}
	body := bytes.Join(encoded, []byte(","))
	if gjson.Parse(it.content).IsArray() {
		body = slices.Concat([]byte("["), body, []byte("]"))
	}
	return in.callAPI(ctx, http.MethodPost, "/v1/jobs", body)
}

// callAPI returns the body of the API's answer. A permit's 429 is an answer like
// any other; every other refusal is an error.
func (in *Intake) callAPI(ctx context.Context, method, target string, body []byte) ([]byte, error) {
	ctx = context.WithValue(ctx, senderKey{}, directSender)
	r, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response := serveBuffered(in.api, r)
	permitDenied := response.status == http.StatusTooManyRequests && target == "/v1/permits"
	if response.status < http.StatusBadRequest || permitDenied {
		return bytes.TrimSpace(response.body.Bytes()), nil
	}
	return nil, functionError(response.status, gjson.GetBytes(response.body.Bytes(), "detail").Str)
}

// functionError has a type, such as Sluice.BadRequest, that a state machine can catch.
func functionError(status int, message string) error {
	name := "Sluice." + strings.ReplaceAll(http.StatusText(status), " ", "")
	return messages.InvokeResponse_Error{Type: name, Message: message}
}
