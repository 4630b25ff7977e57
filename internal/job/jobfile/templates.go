package jobfile

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/job/route"
)

// templates is Options.Route, compiled.
type templates struct {
	// route is nil if there are no templates.
	route       *route.Route
	contentType func(*job.Job) string
	// makesJobs says that the route makes whole jobs, not defaults.
	makesJobs bool
	hasMethod bool
	// fields are all the fields that the route reads.
	fields []string
	// identifying are those of them that say which job this is or what it addresses.
	identifying []string
}

func compileTemplates(options Options) (templates, error) {
	spec := options.Route
	if isEmpty(spec) {
		return templates{}, nil
	}
	t := templates{contentType: options.ContentType, makesJobs: spec.Path != "", hasMethod: spec.Method != ""}
	if t.contentType == nil {
		t.contentType = ownContentType
	}
	spec.Path = cmp.Or(spec.Path, "/")
	var err error
	t.route, err = route.CompileForFile(spec)
	if err != nil {
		return t, fmt.Errorf("template for %w", err)
	}

	// A route of only the identifying templates shows which fields they read.
	path, _, _ := strings.Cut(spec.Path, "?")
	identity, err := route.Compile(route.Spec{
		API:  spec.API,
		Key:  spec.Key,
		ID:   spec.ID,
		Path: "/" + strings.TrimPrefix(path, "/"),
	})
	if err != nil {
		return t, fmt.Errorf("template for %w", err)
	}
	t.fields = t.route.Fields()
	t.identifying = identity.Fields()
	return t, nil
}

func ownContentType(j *job.Job) string {
	if own, ok := j.OwnContentType(); ok {
		return own
	}
	return job.UnknownType
}

// isEmpty counts the empty maps and lists that flag parsers leave as unset.
func isEmpty(spec route.Spec) bool {
	for _, field := range reflect.ValueOf(spec).Fields() {
		if field.Len() > 0 {
			return false
		}
	}
	return true
}

// complete parses a job, taking the fields that it lacks from the templates.
func (t templates) complete(data, event []byte) (job.Job, error) {
	j, err := job.Parse(data)
	if err != nil || t.route == nil {
		return j, err
	}
	given := gjson.ParseBytes(data)
	defaults, err := t.route.Job(event, func(defaults *job.Job) string {
		if j.Kind != job.NoBody {
			return "" // The job's own body is sent, not the template's.
		}
		whole := t.withDefaults(j, given, defaults)
		return t.contentType(&whole)
	})
	if err != nil {
		return job.Job{}, err
	}
	j = t.withDefaults(j, given, &defaults)
	return j, j.Check()
}

// withDefaults returns j, which was parsed from given, with the fields that it lacks.
func (t templates) withDefaults(j job.Job, given gjson.Result, defaults *job.Job) job.Job {
	lacks := func(field string) bool { return given.Get(field).Type == gjson.Null }
	j.API = cmp.Or(j.API, defaults.API)
	j.Key = cmp.Or(j.Key, defaults.Key)
	j.ID = cmp.Or(j.ID, defaults.ID)
	j.NotBefore = cmp.Or(j.NotBefore, defaults.NotBefore)
	j.ExpiresAt = cmp.Or(j.ExpiresAt, defaults.ExpiresAt)
	j.TaskToken = cmp.Or(j.TaskToken, defaults.TaskToken)

	j.AddDefaultHeaders(defaults)
	j.Cost = merge(defaults.Cost, j.Cost)
	own := j.Query
	for _, p := range defaults.Query {
		if !slices.ContainsFunc(own, func(q job.Param) bool { return q.Name == p.Name }) {
			j.Query = append(j.Query, p)
		}
	}

	if lacks("method") && (t.hasMethod || j.Kind == job.NoBody) {
		j.Method = defaults.Method
	}
	if j.Kind == job.NoBody {
		j.Kind = defaults.Kind
		j.Body = defaults.Body
	}
	if lacks("priority") {
		j.Urgent = defaults.Urgent
	}
	if j.Metadata == nil {
		j.Metadata = defaults.Metadata
	}
	if j.Notify == nil {
		j.Notify = defaults.Notify
	}
	return j
}

// merge returns defaults, overwritten with own.
func merge[V any](defaults, own map[string]V) map[string]V {
	if defaults == nil {
		return own
	}
	merged := maps.Clone(defaults)
	maps.Copy(merged, own)
	return merged
}

// wantsBody reports whether a job's method calls for a body that it lacks.
func wantsBody(j *job.Job) bool {
	hasBodyMethod := j.Method == http.MethodPost || j.Method == http.MethodPut || j.Method == http.MethodPatch
	return hasBodyMethod && j.Kind == job.NoBody
}
