package intake

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
)

const (
	// jobDetailType marks an EventBridge event whose detail is a job.
	jobDetailType = "Sluice Job"
	// maxNesting is more wrappers than AWS's services put around one event.
	maxNesting = 8
	// maxWrapped is the largest message that is sure to fit the DLQ in its wrapper.
	maxWrapped = 900 << 10
)

// An item is one event, out of its wrappers. It makes jobs or goes to the DLQ as a whole.
type item struct {
	// what names it in a reason.
	what string
	// id is the same for each delivery. It is empty for what is in no wrapper.
	id string
	// views are what routes see, the most particular first.
	views []string
	// content is the part that may be a job. If addressed, it was sent to Sluice
	// on purpose, and a job in it goes before any route.
	content   string
	addressed bool
	// letter is what the DLQ gets. Unwrapped, it gives this item again.
	letter string
}

// itemsOf returns the events in a payload. Whatever is in no wrapper is one item.
func itemsOf(payload string) []item {
	if items, wrapped := unwrap(payload, 0); wrapped {
		return items
	}
	it := item{what: "the message", content: payload, addressed: true, letter: payload}
	if json.Valid([]byte(payload)) {
		it.views = []string{payload}
	}
	return []item{it}
}

// unwrap reports whether text is the event of an AWS service, and returns its items.
func unwrap(text string, depth int) (items []item, wrapped bool) {
	if depth > maxNesting || !json.Valid([]byte(text)) {
		return nil, false
	}
	event := gjson.Parse(text)
	if records, ok := recordsOf(event); ok {
		for _, record := range records {
			items = append(items, fromRecord(record, depth)...)
		}
		return items, true
	}
	switch {
	case event.Get("detail-type").Exists() && event.Get("detail").Exists():
		return []item{fromEventBridge(event)}, true
	case event.Get("TopicArn").Exists() && event.Get("Message").Exists():
		return fromSNS(event, depth), true
	case event.Get("Event").Str == "s3:TestEvent":
		return nil, true
	}
	return nil, false
}

// recordsOf reads a batch, which EventBridge Pipes sends as a bare array.
func recordsOf(event gjson.Result) ([]gjson.Result, bool) {
	if event.IsArray() {
		if sourceOf(event.Get("0")) == "" {
			return nil, false
		}
		return event.Array(), true
	}
	list := event.Get("Records")
	records := list.Array()
	return records, list.IsArray() && (len(records) == 0 || sourceOf(records[0]) != "")
}

func sourceOf(record gjson.Result) string {
	source := cmp.Or(record.Get("eventSource").Str, record.Get("EventSource").Str)
	if !strings.HasPrefix(source, "aws:") {
		return ""
	}
	return source
}

func fromRecord(record gjson.Result, depth int) []item {
	it := item{letter: asBatch(record.Raw), id: record.Get("eventID").Str, views: []string{record.Raw}}
	source := sourceOf(record)
	switch source {
	case "aws:sqs":
		return fromSQS(record, depth)
	case "aws:sns":
		return fromSNS(record.Get("Sns"), depth)
	case "aws:s3":
		object := record.Get("s3.object")
		key := object.Get("key").Str
		decoded, err := url.QueryUnescape(key)
		if err == nil {
			key = decoded
		}
		it.what = "the S3 event " + record.Get("eventName").Str + " for " + key
		it.views[0] = replace(record.Raw, "s3.object.key", quote(key))
		it.id = digest(record.Get("s3.bucket.name").Str, key, record.Get("eventName").Str, record.Get("eventTime").Str,
			object.Get("versionId").Str, object.Get("sequencer").Str)
	case "aws:dynamodb":
		it.what = "the DynamoDB " + record.Get("eventName").Str + " record"
		for _, path := range []string{"dynamodb.Keys", "dynamodb.NewImage", "dynamodb.OldImage"} {
			it.views[0] = replace(it.views[0], path, string(appendPlainItem(nil, record.Get(path))))
		}
	default:
		it.what = "the " + cmp.Or(source, "unknown") + " record"
	}
	it.id = idOr(it.id, record.Raw)
	return []item{it}
}

func fromEventBridge(event gjson.Result) item {
	kind := event.Get("detail-type").Str
	return item{
		what: "the event " + quote(kind) + " from " + quote(event.Get("source").Str), id: idOr(event.Get("id").Str, event.Raw),
		views: []string{event.Raw}, content: event.Get("detail").Raw, addressed: kind == jobDetailType, letter: event.Raw,
	}
}

func fromSNS(notification gjson.Result, depth int) []item {
	return carried(notification.Raw, "Message", depth, item{
		what: "the SNS message from " + notification.Get("TopicArn").Str, id: notification.Get("MessageId").Str, letter: notification.Raw,
	})
}

func fromSQS(record gjson.Result, depth int) []item {
	// What changes from one delivery to the next must not find its way into a job.
	steady := record.Get("{messageId,eventSource,eventSourceARN,awsRegion,messageAttributes,body}").Raw
	return carried(steady, "body", depth, item{
		what: "the SQS message from " + record.Get("eventSourceARN").Str, id: record.Get("messageId").Str, letter: asBatch(steady),
	})
}

// carried returns the items in the message that a wrapper holds in a field. A
// message that is no AWS event is the one item, as far as it is filled in.
func carried(wrapper, field string, depth int, it item) []item {
	message := gjson.Get(wrapper, field).String()
	if items, wrapped := unwrap(message, depth+1); wrapped {
		return items
	}
	it.id = idOr(it.id, wrapper)
	it.content = message
	it.views = []string{wrapper}
	if json.Valid([]byte(message)) {
		it.views = []string{message, replace(wrapper, field, message)}
	}
	if len(it.letter) > maxWrapped {
		it.letter = message
	}
	return []item{it}
}

func asBatch(record string) string { return `{"Records":[` + record + `]}` }

// replace puts JSON in the place of the value at a path, if there is one.
func replace(object, path, value string) string {
	old := gjson.Get(object, path)
	if old.Index == 0 {
		return object
	}
	return object[:old.Index] + value + object[old.Index+len(old.Raw):]
}

func quote(s string) string { return string(job.AppendString(nil, s)) }

// idOr gives a hand-made event the id that AWS's own always have.
func idOr(id, event string) string {
	if id == "" {
		return digest(event)
	}
	return id
}

// digest makes an id of what tells an event from every other.
func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:16])
}
