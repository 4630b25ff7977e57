package intake

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/url"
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
	members := 0
	for key, value := range gjson.ParseBytes(payload).ForEach {
		_, known := operations[key.Str]
		if !known || !value.IsObject() || members > 0 {
			return "", argument
		}
		name = key.Str
		argument = value
		members = members + 1
	}
	return name, argument
}

func (in *Intake) operate(ctx context.Context, name string, argument gjson.Result) ([]byte, error) {
	op := operations[name]
	if !strings.HasSuffix(op.path, "/") {
		return in.request(ctx, op.method, op.path, []byte(argument.Raw))
	}
	query := url.Values{}
	rest := []string{}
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
	return in.request(ctx, op.method, op.path+"-?"+query.Encode(), []byte("{"+strings.Join(rest, ",")+"}"))
}

// direct submits a payload that is in no wrapper. Its sender waits for the
// answer, so a refusal is the function's error, which also fails a task.
func (in *Intake) direct(ctx context.Context, it item) ([]byte, error) {
	jobs, err := it.jobs(in.engine.Config)
	if errors.Is(err, job.ErrTooLarge) {
		return nil, functionError(http.StatusRequestEntityTooLarge, err.Error())
	} else if err != nil {
		return nil, functionError(http.StatusBadRequest, err.Error())
	}
	if err := in.answerLatecomers(ctx, jobs); err != nil {
		return nil, err
	}
	encoded := make([][]byte, len(jobs))
	for i := range jobs {
		encoded[i] = jobs[i].AppendJSON(nil)
	}
	body := bytes.Join(encoded, []byte(","))
	if gjson.Parse(it.content).IsArray() {
		body = append(append([]byte("["), body...), ']')
	}
	return in.request(ctx, http.MethodPost, "/v1/jobs", body)
}

// request returns the body of the API's answer. A permit's 429 is an answer like
// any other; every other refusal is an error.
func (in *Intake) request(ctx context.Context, method, target string, body []byte) ([]byte, error) {
	r, err := http.NewRequestWithContext(context.WithValue(ctx, senderKey{}, directSender), method, target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	w := record(in.api, r)
	if w.status < http.StatusBadRequest || (w.status == http.StatusTooManyRequests && target == "/v1/permits") {
		return bytes.TrimSpace(w.body.Bytes()), nil
	}
	return nil, functionError(w.status, gjson.GetBytes(w.body.Bytes(), "detail").Str)
}

// functionError has a type, such as Sluice.BadRequest, that a state machine can catch.
func functionError(status int, message string) error {
	name := "Sluice." + strings.ReplaceAll(http.StatusText(status), " ", "")
	return messages.InvokeResponse_Error{Type: name, Message: message}
}
