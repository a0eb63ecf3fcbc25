"""Texts on so many subjects that a corpus is about few of them. All are model-written."""

import numpy as np

_BY_SUBJECT = """
hi | hello | hey there | good morning | good evening | hello, is anyone there? | hiya
| Hi, how are you? | good afternoon to you | hello again, it's me

thanks | thank you | Thank you very much! | thanks a lot for your help | cheers | ok thanks
| great, thanks | that was helpful, thank you | much appreciated | many thanks and best regards

bye | goodbye | see you later | bye for now | have a nice day | that's all for today | good night
| thank you, goodbye | I have to go now, take care | nothing else, we're done here

ok | yes | no | sure | alright then | got it | never mind | I see | sounds good | one moment please

lol | haha that's funny | wow | hmm | oops, sorry | what? | ugh | oh well | no way! | whatever

asdfghjkl | test | testing 1 2 3 | xyz abc | ??? | ... | 12345 | blah blah blah | qq ww ee rr
| lorem ipsum dolor sit amet

Are you a robot? | what's your name | tell me a joke | How old are you? | do you like music
| who made you | I love you | sing me a song | what is the meaning of life | are you happy

I'm bored | I had a long day | I feel great today | it's my birthday | I can't wait for the weekend
| my sister is getting married | I miss my friends | we just had a baby | I need a holiday
| happy new year

Will it rain tomorrow? | what's the weather like | It is freezing outside. | how hot will it get
| The ferry was late because of fog in the harbour. | a storm is coming tonight | lovely sunny day
| When does the snow melt? | the wind blew the tree down | Do I need an umbrella?

How long should bread dough rise in a cold kitchen? | what should I cook for dinner | I'm hungry
| a recipe for lentil soup | Can I freeze cooked rice? | a large pizza with mushrooms
| The sauce needs more salt. | which wine goes with fish | how to boil an egg | I love chocolate

Who won the match last night? | rules of cricket | She finished the marathon in under four hours.
| when is the world cup | my team lost again | How do I improve my backhand? | best chess opening
| The striker was sent off in the second half. | how many laps is a mile | Two men are skiing.

My cousin plays the trombone in a marching band. | play some jazz | recommend a good film
| The second act of the opera drags a little. | who wrote Moby Dick | How do I tune a guitar?
| the last episode was a let-down | a poem about autumn | Who painted this?
| I can't beat this level

Why do cats sleep so much? | Where do swallows go in winter? | my dog keeps barking | tropical fish
| Is it too early to plant tulips? | A horse is running across a field. | how do bees make honey
| the roses have greenfly | What do hedgehogs eat? | How often should I water a cactus?

Saturn's rings are mostly made of ice. | What is the square root of a negative number?
| volcanic soil | why is the sky blue | Enzymes lower the activation energy of a reaction.
| what is 17 times 23 | How far away is the moon? | Find the derivative of the function.
| convert ten miles to kilometres | The samples were heated and then weighed again.

The Romans built their roads in straight lines. | What is the capital of Peru? | the longest river
| When did the war end? | an old lighthouse on a rocky island | Who was the first emperor of China?
| The town was founded by settlers in 1821. | how many people live in Canada | medieval castles
| Which languages are spoken in Switzerland?

The committee will vote on the new bridge tomorrow. | who will win the election | latest news
| Oil prices rose sharply on Monday. | The minister resigned after weeks of protest.
| Shares fell as the firm cut its forecast. | Police have arrested two suspects.
| peace talks have stalled | The union called a strike. | what do you think of the president

We painted the garden fence green on Sunday. | A good carpenter measures twice.
| the tap is dripping
| I knitted a scarf for my grandfather. | How do I get a stain out of a carpet?
| turn off the lights
| Please bring a folding chair to the picnic. | my neighbour is too noisy | A woman is ironing.
| the boiler makes a strange noise

I want to book a flight to Rome | When is the next train? | my suitcase never turned up
| a hotel near the beach | Do I need a visa for Vietnam? | my car won't start | call me a taxi
| how do I get to the station | the traffic is terrible | How do I change a flat tyre?

I have a headache | What are the symptoms of flu? | my knee hurts when I walk | I can't sleep
| The patient was admitted with chest pain. | can I take these pills with alcohol
| How is diabetes treated? | I need to see a dentist | the side effects made me dizzy
| how can I lose weight

What is my balance? | my card was declined | How do I send money abroad? | I want a loan
| the cash machine kept my card | there is a payment that I don't recognise | mortgage rates
| how do I open a savings account | When is my tax return due? | Should I buy shares?

Where is my parcel? | I want to return these shoes | do you have this in blue | is delivery free
| The zip broke after a week. | I was sent the wrong item | cancel my order | How much does it cost?
| the fabric feels cheap, but it fits well | when does the sale start

my laptop won't turn on | The wifi keeps dropping. | I forgot my password | the printer is jammed
| How do I sort a list in Python? | my phone's battery drains quickly | install the latest update
| Return the sum of the even numbers in the array. | the screen has frozen | I can't log in

Please find the report attached. | Can we move the meeting to Thursday? | I'm off sick today
| how do I ask for a raise | Let me know if you have any comments on the draft. | help with my CV
| I will be out of the office next week. | my homework is due tomorrow | When do the exams start?
| The teacher gave us a reading list.

This agreement is governed by the laws of the state. | Can my landlord evict me? | I need a lawyer
| Neither party shall be liable for indirect damages. | how do I write a will | the jury's verdict
| We may change these terms at any time without notice. | Who gets custody after a divorce?
| The licence may not be assigned to a third party. | how do I contest a parking fine

what time is it | set an alarm for seven | remind me to buy milk | What day is it today?
| how do you spell necessary | translate this into French | flip a coin | call my mother
| read me my horoscope | write me a story
"""
_SUBJECTS = [
    [" ".join(text.split()) for text in subject.split("|")] for subject in _BY_SUBJECT.split("\n\n")
]
TEXTS = tuple(text for subject in _SUBJECTS for text in subject)
_SUBJECT_OF = np.repeat(np.arange(len(_SUBJECTS)), [len(subject) for subject in _SUBJECTS])
IS_COURTESY = _SUBJECT_OF < 4
"""Greetings, thanks, goodbyes and assent, which every service is sent."""

_MOST_COVERED = 8
_COVERED_AT = 0.92  # of the way from an unrelated text to a related one
_ROWS_AT_ONCE = 1 << 14


def best_scores(strays: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`[texts, dim]`, `[rows, dim]` -> `[texts]` cosines to the nearest row."""
    starts = range(0, len(rows), _ROWS_AT_ONCE)
    return np.max([(strays @ rows[at : at + _ROWS_AT_ONCE].T).max(1) for at in starts], axis=0)


def foreign(scores: np.ndarray, unrelated: float, related: float) -> np.ndarray:
    """`[texts]` whether each is off a corpus's topic, given its `best_scores` there.

    A corpus covers a whole subject if it is near one of its texts. A large one is near most
    subjects by chance, so only the nearest few count.
    """
    nearest = np.full(len(_SUBJECTS), -1.0)
    np.fmax.at(nearest, _SUBJECT_OF, scores)
    is_near = nearest >= unrelated + _COVERED_AT * (related - unrelated)
    return ~(is_near & (nearest > np.sort(nearest)[-_MOST_COVERED - 1]))[_SUBJECT_OF]
