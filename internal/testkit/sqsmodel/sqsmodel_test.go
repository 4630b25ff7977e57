package sqsmodel

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"

	"github.com/sluice/sluice/internal/testkit/fault"
)

var queueURL = new("queue/jobs")

type rig struct {
	*testing.T
	*Client
	world      *fault.World
	jobs, dead *Queue
}

func simulate(t *testing.T, cfg QueueConfig, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := rig{T: t, world: fault.NewWorld(fault.Config{Seed: 1})}
		s := New(r.world)
		r.Client = s.Client(r.world.Start("test"))
		var err error
		r.dead, err = s.CreateQueue(QueueConfig{URL: "queue/dead", Retention: time.Hour})
		r.must(err)
		cfg.URL = *queueURL
		if cfg.MaxReceiveCount > 0 {
			cfg.DeadLetters = r.dead
		}
		r.jobs, err = s.CreateQueue(cfg)
		r.must(err)
		test(r)
	})
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) want(what string, got, want any) {
	r.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (r rig) send(in sqs.SendMessageInput) error {
	in.QueueUrl = queueURL
	_, err := r.SendMessage(r.Context(), &in)
	return err
}

func (r rig) sendBatch(bodies ...string) (*sqs.SendMessageBatchOutput, error) {
	in := &sqs.SendMessageBatchInput{QueueUrl: queueURL}
	for i, body := range bodies {
		in.Entries = append(in.Entries, types.SendMessageBatchRequestEntry{Id: new(fmt.Sprint(i)), MessageBody: &body})
	}
	return r.SendMessageBatch(r.Context(), in)
}

func (r rig) receive(maxMessages, wait int32) []types.Message {
	r.Helper()
	out, err := r.ReceiveMessage(r.Context(), &sqs.ReceiveMessageInput{
		QueueUrl: queueURL, MaxNumberOfMessages: maxMessages, WaitTimeSeconds: wait,
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{"ApproximateReceiveCount"},
	})
	r.must(err)
	return out.Messages
}

func (r rig) hide(m types.Message, seconds int32) error {
	_, err := r.ChangeMessageVisibility(r.Context(), &sqs.ChangeMessageVisibilityInput{QueueUrl: queueURL, ReceiptHandle: m.ReceiptHandle, VisibilityTimeout: seconds})
	return err
}

func (r rig) delete(m types.Message) {
	_, err := r.DeleteMessage(r.Context(), &sqs.DeleteMessageInput{QueueUrl: queueURL, ReceiptHandle: m.ReceiptHandle})
	r.must(err)
}

func code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return fmt.Sprint(err)
}

func TestDelayVisibilityAndStaleHandles(t *testing.T) {
	simulate(t, QueueConfig{Visibility: 15 * time.Second}, func(r rig) {
		began := time.Now()
		r.must(r.send(sqs.SendMessageInput{MessageBody: new("a"), DelaySeconds: 30}))
		r.want("while delayed", len(r.receive(1, 20)), 0)
		first := r.receive(1, 20)[0]
		r.want("first receive", time.Since(began).Truncate(time.Second), "30s")
		second := r.receive(1, 20)[0]
		r.want("second receive", time.Since(began).Truncate(time.Second), "45s")
		r.want("attributes", second.Attributes, "map[ApproximateReceiveCount:2]")

		r.delete(first)
		r.want("stale change", code(r.hide(first, 1)), "MessageNotInflight")
		out, err := r.GetQueueAttributes(r.Context(), &sqs.GetQueueAttributesInput{QueueUrl: queueURL, AttributeNames: []types.QueueAttributeName{"ApproximateNumberOfMessagesNotVisible"}})
		r.must(err)
		r.want("after a stale delete", out.Attributes, "map[ApproximateNumberOfMessagesNotVisible:1]")
		r.delete(second)
		stats := r.jobs.Stats()
		r.want("stored, stale, billed, invalid", []int{stats.Total(), stats.StaleHandles, stats.Billed, len(r.service.Invalid())}, "[0 2 8 0]")
	})
}

func TestTwelveHoursCountFromTheReceive(t *testing.T) {
	simulate(t, QueueConfig{}, func(r rig) {
		r.must(r.send(sqs.SendMessageInput{MessageBody: new("a")}))
		m := r.receive(1, 0)[0]
		time.Sleep(2 * time.Second)
		out, err := r.ChangeMessageVisibilityBatch(r.Context(), &sqs.ChangeMessageVisibilityBatchInput{QueueUrl: queueURL, Entries: []types.ChangeMessageVisibilityBatchRequestEntry{
			{Id: new("over"), ReceiptHandle: m.ReceiptHandle, VisibilityTimeout: 43198},
			{Id: new("within"), ReceiptHandle: m.ReceiptHandle, VisibilityTimeout: 43197},
		}})
		r.must(err)
		r.want("outcome", []any{*out.Failed[0].Id, out.Failed[0].SenderFault, *out.Successful[0].Id, len(r.service.Invalid())}, "[over true within 1]")
		began := time.Now()
		r.jobs.Await(r.Context())
		r.want("hidden for", time.Since(began).Round(time.Second), 43197*time.Second)
	})
}

func TestBounds(t *testing.T) {
	simulate(t, QueueConfig{}, func(r rig) {
		body := new("a")
		full := strings.Repeat("x", 1<<20)
		r.must(r.send(sqs.SendMessageInput{MessageBody: &full, DelaySeconds: 900, MessageGroupId: new("a/b#c")}))
		r.want("billed for 1 MiB", []int{r.jobs.Stats().Billed, r.jobs.Stats().BilledFair}, "[16 16]")
		attribute := func(name, v string) map[string]types.MessageAttributeValue {
			return map[string]types.MessageAttributeValue{name: {DataType: new("String"), StringValue: &v}}
		}
		for name, in := range map[string]sqs.SendMessageInput{
			"empty":           {MessageBody: new("")},
			"too big":         {MessageBody: &full, MessageAttributes: attribute("a", "b")},
			"control":         {MessageBody: new("\x01")},
			"noncharacter":    {MessageBody: new("\uFFFE")},
			"delay":           {MessageBody: body, DelaySeconds: 901},
			"long group":      {MessageBody: body, MessageGroupId: new(full[:129])},
			"space in group":  {MessageBody: body, MessageGroupId: new("a b")},
			"empty attribute": {MessageBody: body, MessageAttributes: attribute("a", "")},
			"reserved name":   {MessageBody: body, MessageAttributes: attribute("AWS.a", "b")},
		} {
			r.want(name+" is refused", r.send(in) != nil, true)
		}
		for want, bodies := range map[string][]string{
			"EmptyBatchRequest": nil, "TooManyEntriesInBatchRequest": strings.Split(full[:11], ""), "BatchRequestTooLong": {full, "a"},
		} {
			_, err := r.sendBatch(bodies...)
			r.want("batch", code(err), want)
		}
		r.want("bad handle", code(r.hide(types.Message{ReceiptHandle: body}, 1)), "ReceiptHandleIsInvalid")
		r.want("invalid, stored", []int{len(r.service.Invalid()), r.jobs.Stats().Total()}, "[13 1]")
	})
}

func TestRedriveKeepsTheEnqueueTime(t *testing.T) {
	simulate(t, QueueConfig{MaxReceiveCount: 2}, func(r rig) {
		r.must(r.send(sqs.SendMessageInput{MessageBody: new("a")}))
		for _, want := range []int{1, 1, 0} {
			time.Sleep(19 * time.Minute)
			r.want("received", len(r.receive(1, 0)), want)
		}
		r.want("dead letter", []any{r.dead.Messages()[0].Body, r.jobs.Stats().Total()}, "[a 0]")
		time.Sleep(3 * time.Minute)
		r.want("stored, expired", []int{r.dead.Stats().Total(), r.dead.Stats().Expired}, "[0 1]")
	})
}

func TestInFlightBound(t *testing.T) {
	simulate(t, QueueConfig{Visibility: time.Hour}, func(r rig) {
		r.jobs.lock()
		for range maxInFlight - 1 {
			r.jobs.add(message{sent: r.jobs.now}, r.jobs.now)
		}
		r.jobs.unlock()
		r.jobs.lock()
		for range maxInFlight - 1 {
			r.jobs.receiveNext(r.jobs.now.Add(time.Hour))
		}
		r.jobs.unlock()
		_, err := r.sendBatch("a", "b")
		r.must(err)
		last := r.receive(10, 0)
		_, err = r.ReceiveMessage(r.Context(), &sqs.ReceiveMessageInput{QueueUrl: queueURL})
		r.want("at the bound", []any{len(last), code(err), len(r.receive(10, 20))}, "[1 OverLimit 0]")
		time.AfterFunc(time.Second, func() { r.delete(last[0]) })
		r.want("after a delete", len(r.receive(10, 20)), 1)
	})
}

func TestQuietGroupOvertakesANoisyOne(t *testing.T) {
	simulate(t, QueueConfig{NoisyAt: 2}, func(r rig) {
		for _, group := range strings.Split("aaaab", "") {
			r.must(r.send(sqs.SendMessageInput{MessageBody: &group, MessageGroupId: &group}))
		}
		order := ""
		for _, m := range r.receive(10, 0) {
			order += *m.Body
		}
		r.want("order", order, "aabaa")
	})
}

func TestDeliveryFaults(t *testing.T) {
	simulate(t, QueueConfig{}, func(r rig) {
		r.world.Inject(fault.Window{Rates: fault.Rates{fault.PartialBatch: 0.2, fault.Duplicate: 0.2, fault.Late: 0.5}})
		accepted := 0
		for batch := range 10 {
			out, err := r.sendBatch(slices.Repeat([]string{fmt.Sprint(batch)}, 10)...)
			r.must(err)
			r.want("entries answered", len(out.Successful)+len(out.Failed), 10)
			accepted += len(out.Successful)
		}
		var bodies []string
		ids := map[string]bool{}
		for r.jobs.Stats().Total() > 0 {
			for _, m := range r.receive(10, 20) {
				bodies = append(bodies, *m.Body)
				ids[*m.MessageId] = true
				r.delete(m)
			}
		}
		r.want("distinct messages", len(ids), accepted)
		r.want("some failed, duplicated, overtaken", []bool{accepted < 100, len(bodies) > accepted, !slices.IsSorted(bodies)}, "[true true true]")
	})
}

func TestKillEndsALongPoll(t *testing.T) {
	simulate(t, QueueConfig{}, func(r rig) {
		began := time.Now()
		time.AfterFunc(time.Second, r.process.Kill)
		_, err := r.ReceiveMessage(r.Context(), &sqs.ReceiveMessageInput{QueueUrl: queueURL, WaitTimeSeconds: 20})
		r.want("killed", []any{errors.Is(err, fault.ErrKilled), time.Since(began)}, "[true 1s]")
	})
}
