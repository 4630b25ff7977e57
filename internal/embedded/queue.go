package embedded

import (
	"bytes"
	"container/heap"
	"context"
	"encoding/binary"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/bbolt"

	"github.com/sluice/sluice/internal/queue"
)

// maxReceiveBytes ends a batch early, so that large messages come a few at a time.
const maxReceiveBytes = 8 << 20

// Queue is a [queue.Queue] that delivers in order. Only the messages are on
// disk: after a restart none is hidden, and their receives count from one.
// Writes are as durable as a shelf's, and share its Sync.
type Queue struct {
	store  *Store
	bucket []byte
	news   chan struct{}

	// Guarded by the store's mutex. Each message up to seen is among the hidden,
	// and so is each that was sent with a delay.
	size   int
	seen   uint64
	hidden hiddenMessages
	bySeq  map[uint64]*hiddenMessage
}

func queueBucket(name string) []byte { return []byte("queue/" + name) }

// Queue opens the queue of that name. Open each only once.
func (s *Store) Queue(name string) (*Queue, error) {
	q := &Queue{store: s, bucket: queueBucket(name), news: make(chan struct{}, 1), bySeq: map[uint64]*hiddenMessage{}}
	return q, s.write(1, func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists(q.bucket)
		if err != nil {
			return err
		}
		for range walk(bucket, nil) {
			q.size++
		}
		return nil
	})
}

// Send implements [queue.Queue].
func (q *Queue) Send(_ context.Context, messages []queue.Outgoing) error {
	defer signal(q.news)
	return q.store.write(len(messages), func(tx *bbolt.Tx) error {
		bucket := tx.Bucket(q.bucket)
		bucket.FillPercent = 1 // keys only ever grow
		for _, m := range messages {
			seq, err := bucket.NextSequence()
			if err == nil {
				err = bucket.Put(ordinal(seq), encodeMessage(m))
			}
			if err != nil {
				return err
			}
			q.size++
			if m.Delay > 0 {
				q.hide(seq, time.Now().Add(m.Delay))
			}
		}
		return nil
	})
}

// Receive implements [queue.Queue].
func (q *Queue) Receive(ctx context.Context, limit int, hide, wait time.Duration) ([]queue.Message, error) {
	for giveUp := time.Now().Add(wait); ; {
		var messages []queue.Message
		next := giveUp
		err := q.store.read(func(tx *bbolt.Tx) (err error) {
			messages, err = q.take(tx.Bucket(q.bucket), limit, hide)
			if len(q.hidden) > 0 && q.hidden[0].until.Before(next) {
				next = q.hidden[0].until
			}
			return err
		})
		if err != nil || len(messages) > 0 || !time.Now().Before(giveUp) {
			return messages, err
		}
		select {
		case <-time.After(time.Until(next)):
		case <-q.news:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// take delivers the messages that have come out of hiding, and then new ones.
func (q *Queue) take(bucket *bbolt.Bucket, limit int, hide time.Duration) (messages []queue.Message, err error) {
	now := time.Now()
	size := 0
	more := func() bool { return err == nil && len(messages) < limit && size < maxReceiveBytes }
	deliver := func(seq uint64, raw []byte) {
		h := q.hide(seq, now.Add(max(hide, 1)))
		h.receives++
		m := queue.Message{ID: strconv.FormatUint(seq, 10), Receives: h.receives}
		m.Receipt, err = m.ID+"/"+strconv.Itoa(h.receives), decodeMessage(raw, &m)
		messages = append(messages, m)
		size = size + len(raw)
	}
	for more() && len(q.hidden) > 0 && !q.hidden[0].until.After(now) {
		deliver(q.hidden[0].seq, bucket.Get(ordinal(q.hidden[0].seq)))
	}
	for key, raw := range walk(bucket, ordinal(q.seen)) {
		if !more() {
			break
		}
		q.seen = binary.BigEndian.Uint64(key)
		if q.bySeq[q.seen] == nil {
			deliver(q.seen, raw)
		}
	}
	return messages, err
}

// Hide implements [queue.Queue].
func (q *Queue) Hide(_ context.Context, hidings []queue.Hiding) error {
	defer signal(q.news)
	return q.store.read(func(*bbolt.Tx) error {
		for _, hiding := range hidings {
			h := q.delivered(hiding.Receipt)
			if h != nil {
				q.hide(h.seq, time.Now().Add(hiding.For))
			}
		}
		return nil
	})
}

// Delete implements [queue.Queue].
func (q *Queue) Delete(_ context.Context, receipts []string) error {
	return q.store.write(len(receipts), func(tx *bbolt.Tx) error {
		for _, receipt := range receipts {
			h := q.delivered(receipt)
			if h != nil {
				if err := tx.Bucket(q.bucket).Delete(ordinal(h.seq)); err != nil {
					return err
				}
				heap.Remove(&q.hidden, h.index)
				delete(q.bySeq, h.seq)
				q.size--
			}
		}
		return nil
	})
}

// Depth implements [queue.Queue].
func (q *Queue) Depth(context.Context) (depth queue.Depth, err error) {
	err = q.store.read(func(*bbolt.Tx) error {
		now := time.Now()
		for _, h := range q.hidden {
			if h.until.After(now) {
				depth.Hidden++
			}
		}
		depth.Ready = q.size - depth.Hidden
		return nil
	})
	return depth, err
}

// delivered returns the message whose latest delivery has this receipt, if any.
func (q *Queue) delivered(receipt string) *hiddenMessage {
	id, receives, _ := strings.Cut(receipt, "/")
	seq, _ := strconv.ParseUint(id, 10, 64)
	h := q.bySeq[seq]
	if h != nil && strconv.Itoa(h.receives) == receives {
		return h
	}
	return nil
}

func encodeMessage(m queue.Outgoing) []byte {
	var e encoder
	e.int(int64(len(m.Attributes)))
	for name, value := range m.Attributes {
		e.text(name)
		e.text(value)
	}
	return append(e, m.Body...)
}

func decodeMessage(raw []byte, m *queue.Message) error {
	d := decoder{rest: raw}
	for range d.count() {
		if m.Attributes == nil {
			m.Attributes = map[string]string{}
		}
		name := d.text()
		m.Attributes[name] = d.text()
	}
	m.Body = bytes.Clone(d.rest)
	return d.err
}
