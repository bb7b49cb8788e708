#include <opmem/detail/secrets.h>

#include <random>

#include "catch.h"

namespace {

using opmem::detail::redacted_command;
using opmem::detail::redacted_line;

// In two parts, so that no scanner takes this file for a leak.
std::string made_up_token(const char* prefix) {
  return prefix + std::string("aB3dE5gH7jK9mN1pQ3sT5vW7yZ9bC1dE3f");
}

TEST_CASE("a command's secrets are hidden however they are given") {
  using Words = std::vector<std::string>;
  const auto [words, shown] = GENERATE(table<Words, std::string>({
      {{"--hf-token", "abc", "--batch", "8"}, "--hf-token *** --batch 8"},
      {{"--password", "two words", "x.py"}, "--password *** x.py"},
      {{"--password", "-abc"}, "--password ***"},
      {{"--api_key=a b;c", "x.py"}, "--api_key=*** x.py"},
      {{"env", "PGPASSWORD=a", "AWS_SECRET_ACCESS_KEY=b", "python"},
       "env PGPASSWORD=*** AWS_SECRET_ACCESS_KEY=*** python"},
      {{"++logger.wandb.apiKey=a b", "lr=0.1"}, "++logger.wandb.apiKey=*** lr=0.1"},
      {{"--env=HF_TOKEN=a"}, "--env=HF_TOKEN=***"},
      {{"--config", R"({"token": "a \" b", "n": 1})"}, R"(--config {"token": ***, "n": 1})"},
      {{"sh", "-c", "HF_TOKEN=a python x.py --wandb-key 'b c' --n 1; wandb login d; ls"},
       "sh -c HF_TOKEN=*** python x.py --wandb-key *** --n 1; wandb login ***; ls"},
      {{"bash", "-lc", R"(sh -c "x --token \"a b\" --n 1")"},
       R"(bash -lc sh -c "x --token *** --n 1")"},
      {{"sh", "-c", "x --token \\\n a --secret b\\ c --n 1"},
       "sh -c x --token \\\n *** --secret *** --n 1"},
      {{"python", "-c", "os.environ['HF_TOKEN'] = 'a'; run(['--token', 'b'], password='c')"},
       "python -c os.environ['HF_TOKEN'] = ***; run(['--token', ***], password=***)"},
      {{"-H", "Authorization: Basic a", "-u", "me:b"}, "-H Authorization: *** -u ***"},
      {{"sh", "-c", "curl -u me:a -H \"Authorization: Bearer b\" x"},
       "sh -c curl -u *** -H \"Authorization: *** x"},
      {{"--db=postgres://me:a@b/c@host/db"}, "--db=postgres://***@host/db"},
      {{"https://a@host:80/x?sig=b&c=d", "y"}, "https://***@host:80/x?*** y"},
      {{made_up_token("hf_"), "x=" + made_up_token("sk-proj-"), made_up_token("eyJ") + ".a.b"},
       "*** x=*** ***"},
  }));
  CHECK(redacted_command(words) == shown);
  CHECK(redacted_line(shown) == shown);
}

TEST_CASE("ordinary arguments stay readable") {
  const std::string word = GENERATE(
      "--max-tokens 512", "--tokenizer gpt2", "--eos-token </s>", "--token-budget=9",
      "--text_key body", "--use-auth-token --batch 8", "--token-file /run/token", "-u train.py",
      "--passes 3", "--author me", "hf_llama_3_8b_instruct_converted", "task-aaaaaaaaaaaaaaaaaaaa",
      "tcp://host:29500", "hf://datasets/me/set@main", "http://[::1]:80/a@b", "http://a:$PORT/",
      "--revision 0123456789abcdef0123456789abcdef01234567");
  const std::size_t space = word.find(' ');
  CHECK(redacted_line(word) == word);
  if (space != std::string::npos)
    CHECK(redacted_command({word.substr(0, space), word.substr(space + 1)}) == word);
}

TEST_CASE("a secret that an earlier release clipped is still hidden") {
  CHECK(redacted_line("x hf_aB3dE...") == "x ***...");
  CHECK(redacted_line("x https://me:abc...") == "x https://***");
  CHECK(redacted_line("x --token 'a b...") == "x --token ***");
}

TEST_CASE("a path keeps only its plain keys") {
  CHECK(opmem::detail::redacted_path("a.py: x['loss'][3]['a\\'] b'][*][4111111111111111].y['" +
                                     made_up_token("") + "']") ==
        "a.py: x['loss'][3][*][*][*].y[*]");
  CHECK(opmem::detail::redacted_path("[native]") == "[native]");
}

TEST_CASE("no text makes redaction throw") {
  const std::vector<std::string> pieces = {"--token", "-u", "a", "=",  ":", "://", "@",   "?",
                                           "/",       " ",  "'", "\"", "[", "\\",  "hf_", "..."};
  std::mt19937 random(1);
  for (int round = 0; round < 20'000; ++round) {
    std::string text;
    for (auto count = random() % 9; count > 0; --count) text += pieces[random() % pieces.size()];
    redacted_command({text, text});
    opmem::detail::redacted_path(text);
  }
}

}  // namespace
