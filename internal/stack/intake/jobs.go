package intake

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/text/textfile"
)

var errUnmatched = errors.New("carries no job and matches no route")

// Jobs returns the checked jobs that an event would make, in order. It returns
// an error, and no job, if any part of the event would be refused.
func Jobs(cfg *config.Config, event []byte) ([]job.Job, error) {
	event, err := textfile.Decode(event)
	if err != nil {
		return nil, err
	}
	event, err = jobsPart(event)
	if err != nil {
		return nil, err
	}
	return allJobs(cfg, itemsOf(string(event)))
}

// jobsPart returns the body of an HTTP request or an operation, and anything else whole.
func jobsPart(event []byte) ([]byte, error) {
	if request, ok := parseGatewayRequest(event); ok {
		_, path := splitBase(request.path())
		if request.method() != http.MethodPost || (path != "/v1/jobs" && path != "/v1/calls") {
			return nil, fmt.Errorf("the request %s %s makes no job", request.method(), request.path())
		}
		return request.body()
	}
	name, argument := operationOf(event)
	switch name {
	case "":
		return event, nil
	case "call":
		return []byte(argument.Raw), nil
	default:
		return nil, fmt.Errorf("the operation %q makes no job", name)
	}
}

func allJobs(cfg *config.Config, items []item) (all []job.Job, err error) {
	for i := range items {
		jobs, err := items[i].jobs(cfg)
		if err != nil {
			return nil, err
		}
		all = append(all, jobs...)
	}
	return all, nil
}

// jobs returns the item's jobs, with ids that a redelivery would give them too.
func (it *item) jobs(cfg *config.Config) ([]job.Job, error) {
	jobs, err := it.read(cfg)
	if errors.Is(err, errUnmatched) {
		return nil, fmt.Errorf("%s %w", it.description, err)
	}
	if err == nil {
		err = it.prepare(cfg, jobs)
	}
	if err != nil {
		return nil, fmt.Errorf("%s makes a bad job: %w", it.description, err)
	}
	return jobs, nil
}

// prepare gives each of the item's jobs its id, and checks it.
func (it *item) prepare(cfg *config.Config, jobs []job.Job) error {
	for i := range jobs {
		j := &jobs[i]
		j.ID = it.idFor(j, i, len(jobs))
		err := j.Check()
		if err == nil {
			_, err = cfg.Admit(j)
		}
		if err != nil && len(jobs) > 1 {
			return fmt.Errorf("[%d].%w", i, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// idFor returns j's own id, or else one made from its task token or from the event's id.
func (it *item) idFor(j *job.Job, index, count int) string {
	id := it.id
	switch {
	case j.ID != "":
		return j.ID
	case j.TaskToken != "":
		id = digest(j.TaskToken)
	case id == "":
		return ""
	}
	if count > 1 {
		id += "-" + strconv.Itoa(index)
	}
	return id
}

// read makes the item's jobs. For an event that was not addressed to Sluice it tries
// the routes first, so that one which happens to have a "path" does not choose the call.
func (it *item) read(cfg *config.Config) ([]job.Job, error) {
	jobs, parseErr := parseJobs(it.content)
	if it.addressed && parseErr == nil {
		return jobs, nil
	}

	for _, input := range it.routeInputs {
		for i, route := range cfg.Routes {
			if !route.Matches([]byte(input)) {
				continue
			}
			j, err := route.Job([]byte(input), cfg.ContentType)
			if err != nil {
				return nil, fmt.Errorf("routes[%d]: %w", i, err)
			}
			return []job.Job{j}, nil
		}
	}

	if resemblesJob(it.content) || (it.addressed && len(cfg.Routes) == 0) {
		return jobs, parseErr
	}
	if it.addressed {
		return nil, fmt.Errorf("%w; read as a job: %w", errUnmatched, parseErr)
	}
	return nil, errUnmatched
}

func resemblesJob(content string) bool {
	if !strings.HasPrefix(strings.TrimSpace(content), "[") {
		content = "[" + content + "]"
	}
	first := gjson.Get(content, "0")
	return first.Get("path").Exists() || first.Get("api").Exists() || first.Get("job.path").Exists()
}

// parseJobs reads a job, an array of them, or a task: a token beside a "job".
func parseJobs(content string) ([]job.Job, error) {
	token := taskToken(content)
	inner := gjson.Get(content, "job")
	if token == "" || !inner.IsObject() || !gjson.Valid(content) {
		jobs, _, err := job.ParseBatch([]byte(content))
		return jobs, err
	}
	j, err := job.Parse([]byte(inner.Raw))
	j.TaskToken = token
	return []job.Job{j}, err
}

// taskToken finds a Step Functions token under the names that people give it.
func taskToken(content string) string {
	for name, value := range gjson.Parse(content).ForEach {
		if strings.EqualFold(strings.ReplaceAll(name.Str, "_", ""), "tasktoken") {
			return value.Str
		}
	}
	return ""
}
