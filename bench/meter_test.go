package bench

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/costcap/costcap/budget"
	"github.com/costcap/costcap/internal/redistest"
	"github.com/costcap/costcap/llmcost"
	"github.com/costcap/costcap/transport"
)

const (
	chatHead  = `{"id":"chatcmpl-0123456789abcdefghijklmnopqrs","object":"chat.completion.chunk","created":1790000000,"model":"gpt-4o-2024-08-06","service_tier":"default","system_fingerprint":"fp_0123456789",`
	chatUsage = `"usage":{"prompt_tokens":1000,"completion_tokens":1000,"total_tokens":2000,"prompt_tokens_details":{"cached_tokens":0}}}`
)

var chatReply = []byte(chatHead + `"choices":[{"index":0,"message":{"role":"assistant","content":"` + strings.Repeat("word ", 800) + `"},"finish_reason":"stop"}],` + chatUsage)

func chatRequest(size int) []byte {
	message := `{"role":"user","content":"` + strings.Repeat(`The lamp was lit at \"dusk\".\n`, 30) + `"}`
	return []byte(`{"model":"gpt-4o","max_tokens":1000,"messages":[` + strings.Repeat(message+",", max(size/len(message), 1)-1) + message + `]}`)
}

// decoded is what a meter built on encoding/json would read.
type decoded struct {
	Model     string
	MaxTokens int `json:"max_tokens"`
	Messages  []struct{ Role, Content string }
	Choices   []struct{ Message, Delta struct{ Content string } }
	Usage     *struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
	}
}

// metering returns two ways to meter one chat request and its reply.
func metering(size string) []contender {
	request, reply := chatRequest(map[string]int{"100 kB": 1e5, "2 MB": 2e6, "20 MB": 2e7}[size]), chatReply
	decodeReply := func() error { return json.Unmarshal(reply, new(decoded)) }
	if size == "2,000 events" {
		event := "data: " + chatHead + `"choices":[{"index":0,"delta":{"content":"word "},"logprobs":null,"finish_reason":null}],"usage":null}` + "\n\n"
		request = []byte(`{"model":"gpt-4o","stream":true}`)
		reply = []byte(strings.Repeat(event, 2000) + "data: " + chatHead + `"choices":[],` + chatUsage + "\n\ndata: [DONE]\n\n")
		decodeReply = func() (err error) {
			for lines := bufio.NewScanner(bytes.NewReader(reply)); err == nil && lines.Scan(); {
				if bytes.HasPrefix(lines.Bytes(), []byte("data: {")) {
					err = json.Unmarshal(lines.Bytes()[len("data: "):], new(decoded))
				}
			}
			return err
		}
	}
	return []contender{
		{"llmcost", meterWork(llmcost.OpenAI(), "https://api.openai.com/v1/chat/completions", request, reply)},
		{"encoding/json", func(context.Context, string) error {
			return errors.Join(json.Unmarshal(request, new(decoded)), decodeReply())
		}},
	}
}

func meterWork(meter budget.Meter, url string, request, reply []byte) work {
	req := httptest.NewRequest(http.MethodPost, url, nil)
	return func(context.Context, string) error {
		q, err := meter.Quote(req, request)
		if err == nil && !q.Read(&budget.Reply{StatusCode: 200, Body: bytes.NewReader(reply), Divert: func() io.Writer { return io.Discard }}).Exact {
			return errors.New("the reply was not metered")
		}
		return err
	}
}

func BenchmarkMeter(b *testing.B) {
	for _, size := range []string{"1 kB", "100 kB", "2 MB", "20 MB", "2,000 events"} {
		for _, c := range metering(size) {
			b.Run(size+"/"+c.name, func(b *testing.B) { drive(b, 1, c.do) })
		}
	}
}

// sdkCalls make a 4 kB call through openai-go to a provider that answers at once.
func sdkCalls(b *testing.B, client *redis.Client) []contender {
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(chatReply)
	}))
	b.Cleanup(provider.Close)
	capped := func(store budget.Store) http.RoundTripper {
		t, err := transport.New(transport.Config{Store: store, APIs: []transport.API{{Name: "openai", BaseURL: provider.URL, Meter: llmcost.OpenAI(), Limits: three}}})
		require.NoError(b, err)
		return t
	}
	params := openai.ChatCompletionNewParams{
		Model: "gpt-4o", MaxTokens: openai.Int(1000),
		Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(strings.Repeat("The lamp was lit at dusk.\n", 150))},
	}
	through := func(rt http.RoundTripper) work {
		sdk := openai.NewClient(option.WithBaseURL(provider.URL+"/v1"), option.WithAPIKey("none"), option.WithHTTPClient(&http.Client{Transport: rt}))
		return func(ctx context.Context, _ string) error {
			_, err := sdk.Chat.Completions.New(ctx, params)
			return err
		}
	}
	return []contender{
		{"direct", through(http.DefaultTransport)},
		{"memory", through(capped(budget.NewMemoryStore()))},
		{"Redis", through(capped(open(b, client)))},
		{"two PINGs", through(pinger{client})},
	}
}

// A pinger does less than any transport can that asks Redis before a call and tells it after.
type pinger struct{ *redis.Client }

func (p pinger) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := p.Ping(req.Context()).Err(); err != nil {
		return nil, err
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	return resp, p.Ping(req.Context()).Err()
}

func BenchmarkSDK(b *testing.B) {
	for _, c := range sdkCalls(b, redistest.Start(b).Client()) {
		b.Run(c.name, func(b *testing.B) { drive(b, 1, c.do) })
	}
}
