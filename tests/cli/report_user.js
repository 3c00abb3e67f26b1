// Uses the report page as a person would, and leaves what it saw in an output element.
{
  const at = (selector) => document.querySelector(selector);
  const view = () => [at("#rate").textContent, at("#count").textContent, at("#results tbody").rows.length];
  const enter = (name, value) => {
    const control = at(`[name=${name}]`);
    control.value = control.options ? [...control.options].find((option) => option.text === value).value : value;
    control.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const seen = { atFirst: view(), silent: at("#silent strong").textContent };
  const refusals = () => [at("#refused").textContent, at(".columns").children.length, at(".columns span").title];
  Object.assign(seen, { heading: at("h1").textContent, workloads: at("#workloads strong").textContent, refusals: refusals() });
  at("[data-series=users] button:last-child").click();
  seen.refusalsOfUser = refusals();
  at("#next").click();
  seen.onNextPage = view();
  enter("search", "담당자 APP");
  seen.searched = view();
  seen.message = at("#results .message").textContent;
  seen.injected = document.querySelectorAll("img, b").length;
  enter("search", "nowhere");
  seen.unmatched = view();
  at("#clear").click();
  at("[data-column=namespace] button").click();
  seen.byNamespace = view();
  at("#clear").click();
  at("#totals .fail").click();
  enter("policy", "<b>policy-1");
  seen.byOutcomeAndPolicy = view();
  seen.title = document.title;
  document.body.append(Object.assign(document.createElement("output"), { textContent: JSON.stringify(seen) }));
}
